"""`edgecap export`: a checkpoint to a verified bundle."""

from pathlib import Path

import click

from runtime.cli import command, model_option
from runtime.options import PRECISIONS
from train.datasets import load_dataset
from train.datasets.options import data_option, images_option


@command
@model_option
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), help="[default: bundles/NAME]")
@data_option(required=False)
@images_option
@click.option(
    "--precision",
    type=click.Choice(["auto", *PRECISIONS]),
    multiple=True,
    help="Write only this one; may be repeated.  [default: all that agree with PyTorch]",
)
@click.option(
    "--validate", type=click.IntRange(1), default=1000, help="Validation images that judge each precision."
)
@click.option("--overwrite", is_flag=True, help="Without --data, replace a bundle that was calibrated.")
def main(
    model: str | None,
    out: Path | None,
    data: Path | None,
    images: Path | None,
    precision: tuple[str, ...],
    validate: int,
    overwrite: bool,
) -> None:
    """Export a checkpoint as a bundle, verified against PyTorch. With --data, int8 is calibrated."""
    from export.bundling import export_bundle
    from train.checkpoint import load_checkpoint

    dataset = load_dataset(data, images) if data else None
    bundle = export_bundle(
        load_checkpoint(model), out, dataset, () if "auto" in precision else precision, validate, overwrite
    )
    for name in bundle.precisions:
        size = sum(file.bytes for path, file in bundle.manifest.files.items() if path.startswith(f"{name}/"))
        click.echo(f"{bundle.path / name}  {size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
