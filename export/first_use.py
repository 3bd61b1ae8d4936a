"""The process in which `runtime.loading` exports a checkpoint into the cache."""

import errno
import logging
import sys
from pathlib import Path

import click
from filelock import FileLock

from runtime.cli import command, one_line_errors
from runtime.loading import current_bundle
from runtime.options import PRECISIONS

UNWRITABLE = (errno.EACCES, errno.EROFS, errno.ENOSPC, errno.ENOTDIR, errno.EEXIST)


@command
@click.argument("checkpoint", type=click.Path(path_type=Path))
@click.argument("folder", type=click.Path(path_type=Path))
@click.option("--precision", type=click.Choice(PRECISIONS), multiple=True)
@click.option("--fallback", is_flag=True, help="Write fp32 in place of a precision that cannot be a default.")
def main(checkpoint: Path, folder: Path, precision: tuple[str, ...], fallback: bool) -> None:
    """Export CHECKPOINT into FOLDER, unless another process does so first. A failure's cause goes to stdout."""
    logging.getLogger("edgecap").setLevel(logging.WARNING)
    try:
        with one_line_errors():
            folder.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(folder.with_name(f"{folder.name}.lock")):
                if not current_bundle(folder, checkpoint):
                    _export(checkpoint, folder, precision, fallback)
    except click.ClickException as error:
        in_cache = getattr(error.__cause__, "errno", None) in UNWRITABLE
        click.echo(error.message + "; set EDGECAP_CACHE to a writable folder with room" * in_cache)
        sys.exit(1)


def _export(checkpoint: Path, folder: Path, precisions: tuple[str, ...], fallback: bool) -> None:
    # Imported here, so that a process that only waits for another's export never loads torch.
    from export.bundling import export_bundle
    from train.checkpoint import load_checkpoint

    export_bundle(load_checkpoint(checkpoint), folder, precisions=precisions, fallback=fallback)
