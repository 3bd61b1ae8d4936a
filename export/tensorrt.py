"""`edgecap tensorrt`: build this GPU's engines ahead of time. It needs neither torch nor onnx."""

import click

from runtime.backends import choose_backend
from runtime.backends.tensorrt import TensorRtBackend
from runtime.cli import beam_option, command, model_option, precision_option
from runtime.errors import EdgecapError
from runtime.loading import load_bundle


@command
@model_option
@precision_option
@beam_option
def main(model: str | None, precision: str, beam: int) -> None:
    """Build a bundle's TensorRT engines for this GPU, check them against its probes, and list their files."""
    backend = choose_backend(load_bundle(model, "tensorrt", precision), "tensorrt", precision, beam)
    assert isinstance(backend, TensorRtBackend)
    for path in map(backend.cache.path, backend.bundle.graphs):
        if not path.is_file():
            raise EdgecapError(
                f"{path} could not be written; set EDGECAP_CACHE to a folder that you can write to"
            )
        click.echo(f"{path}  {path.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
