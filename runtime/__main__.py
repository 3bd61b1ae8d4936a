"""The `edgecap` command. Each subcommand's module is imported only when it is run."""

import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import click

from runtime import __version__
from runtime.cli import SETTINGS, one_line_errors

ROOT = Path(__file__).resolve().parent.parent
COMMANDS = {
    "caption": ("runtime.caption", "Caption photos and folders."),
    "camera": ("runtime.camera.command", "Caption a camera, a stream or a video as it plays."),
    "serve": ("runtime.serve.command", "Caption over HTTP, also as OpenAI's and Ollama's APIs."),
    "check": ("runtime.check", "List the backends that work here, and prove them."),
    "label": ("train.label", "Have a larger model caption your photos, to train on."),
    "corpus": ("train.corpus", "Show what was read from a data set."),
    "train": ("train.__main__", "Train or fine-tune a model."),
    "evaluate": ("train.evaluate", "Score a model, or a file of captions."),
    "export": ("export.onnx", "Turn a checkpoint into a verified ONNX bundle."),
    "tensorrt": ("export.tensorrt", "Build this GPU's TensorRT engines ahead of time."),
    "compare": ("export.compare.__main__", "Compare the engines with PyTorch, in quality and speed."),
}


class Subcommands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        _put_our_packages_first()
        with one_line_errors():
            command: click.Command = import_module(COMMANDS[cmd_name][0]).main
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])


def _put_our_packages_first() -> None:
    """A user's own `train.py` or `export.py` may come earlier on the import path."""
    for name in ("train", "export"):
        spec = find_spec(name)
        if not (spec and spec.origin and Path(spec.origin).resolve().parent == ROOT / name):
            sys.path.insert(0, str(ROOT))


@click.group("edgecap", cls=Subcommands, context_settings=SETTINGS)
@click.version_option(__version__, message="edgecap %(version)s")
def main() -> None:
    """Caption photos and cameras with small, fast models, and train your own."""


if __name__ == "__main__":
    main()
