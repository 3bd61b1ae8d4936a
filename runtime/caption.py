"""`edgecap caption PATH...`: caption files and folders."""

import sys
import warnings
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import click

from runtime.captioner import Captioner
from runtime.cli import captioner_options, command
from runtime.folders import FolderOptions, RayCaptioner, caption_folders, ray_cluster
from runtime.folders.cluster import LOCAL, is_address
from runtime.folders.formats import FORMATS


@command
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option(
    "--format",
    "format_name",
    type=click.Choice(list(FORMATS)),
    help="[default: by the suffix of --out (.jsonl, .csv, .json), else text]",
)
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write to this file. Running again does only what is left.",
)
@click.option("--sidecar", is_flag=True, help="Write a .txt beside each image that has none.")
@click.option("--xmp", is_flag=True, help="Write a description into photo.jpg.xmp, for photo libraries.")
@click.option(
    "--explain",
    type=click.Path(file_okay=False, path_type=Path),
    help="Draw each word's attention into this folder.",
)
@click.option("--overwrite", is_flag=True, help="Caption everything again. Edited captions are kept.")
@click.option("--batch", type=click.IntRange(1), help="Images per batch.  [default: set by the backend]")
@click.option(
    "--ray",
    "address",
    metavar="[ADDRESS]",
    is_flag=False,
    flag_value=LOCAL,
    help="Run on the Ray cluster at HOST:PORT or 'auto'; with no address, start one on this machine.",
)
@captioner_options
def main(
    paths: tuple[str, ...],
    format_name: str | None,
    out: Path | None,
    sidecar: bool,
    xmp: bool,
    explain: Path | None,
    overwrite: bool,
    batch: int | None,
    address: str | None,
    **settings: Any,
) -> None:
    """Caption images, and every image in folders and below them. A PATH of - reads one image from stdin."""
    if address is not None and not is_address(address):
        raise click.UsageError(f"--ray takes HOST:PORT or 'auto', not {address!r}; put paths before it")
    if address and explain:
        raise click.UsageError("--explain draws on this machine; leave --ray out")
    options = FolderOptions(format_name, out, sidecar, explain, overwrite, batch, xmp)
    # Pillow warns of odd metadata in lines that name no photo. What it cannot read is reported as a failure.
    warnings.filterwarnings("ignore", module="PIL")
    if address:
        captioner, results = RayCaptioner(**settings), sys.stdout.buffer
        with redirect_stdout(sys.stderr), ray_cluster(address):  # Ray prints its warnings to stdout
            summary = caption_folders(captioner, paths, options, results)
    else:
        summary = caption_folders(Captioner(**settings), paths, options)
    if summary.failed:
        raise SystemExit(1)


if __name__ == "__main__":
    main()
