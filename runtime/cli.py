"""What every command shares: the common options, messages on stderr and exit codes."""

import io
import logging
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import click

from runtime.errors import EdgecapError
from runtime.options import BACKENDS, DEFAULT_BEAM, DIRECTIONS, MAX_BEAM, PRECISIONS

Function = TypeVar("Function", bound=Callable[..., Any])

SETTINGS = {"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 110}
# The extra that installs each library, by the name that it is imported under.
EXTRAS = dict.fromkeys(
    """filelock huggingface_hub jinja2 matplotlib onnx onnx_ir onnxscript pycocoevalcap safetensors timm torch
    torchvision transformers urllib3""".split(),  # noqa: SIM905
    "train",
)
CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Spell out what a terminal would obey. Tabs and line feeds stay."""
    return CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


class _Printable(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


@contextmanager
def one_line_errors() -> Iterator[None]:
    """Turn a failure that the user can mend into one line and exit code 1. Any other keeps its traceback."""
    try:
        yield
    except BrokenPipeError:
        raise  # click ends quietly when the reader of a pipe has gone
    except Exception as error:
        if (message := _explained(error)) is None:
            raise
        raise click.ClickException(printable(" ".join(message.splitlines()))) from error


def _explained(error: Exception) -> str | None:
    if isinstance(error, EdgecapError):
        return str(error)
    if isinstance(error, ModuleNotFoundError) and (name := str(error.name).partition(".")[0]) in EXTRAS:
        return f'{name} is not installed; run: pip install "edgecap[{EXTRAS[name]}]"'
    # Which exception a broken download raises depends on the hub's HTTP library of the day.
    modules = {frame.f_globals.get("__name__") for frame, _ in traceback.walk_tb(error.__traceback__)}
    if "huggingface_hub.file_download" in modules:
        cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
        return (
            f"a download from the Hugging Face hub failed ({cause}); check the connection, and run this again"
        )
    return str(error) if isinstance(error, OSError) else None


class Command(click.Command):
    """Writes UTF-8, logs to stderr, and reports a user's mistake in one line."""

    def invoke(self, ctx: click.Context) -> Any:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                errors = "surrogateescape" if stream is sys.stdout else "backslashreplace"
                stream.reconfigure(encoding="utf-8", errors=errors)
        log, handler = logging.getLogger("edgecap"), logging.StreamHandler()
        handler.setFormatter(_Printable())
        log.handlers, log.propagate = [handler], False
        log.setLevel(logging.INFO)
        try:
            with one_line_errors():
                return super().invoke(ctx)
        finally:
            log.handlers, log.propagate = [], True


def command(function: Callable[..., Any]) -> click.Command:
    return click.command(cls=Command, context_settings=SETTINGS)(function)


model_option = click.option("--model", help="A folder, or the name of an exported, trained or shipped model.")
backend_option = click.option("--backend", type=click.Choice(["auto", *BACKENDS]), default="auto")
precision_option = click.option("--precision", type=click.Choice(["auto", *PRECISIONS]), default="auto")
beam_option = click.option(
    "--beam", type=click.IntRange(1, MAX_BEAM), default=DEFAULT_BEAM, help="Beam width; 1 is greedy."
)
threads_option = click.option("--threads", type=click.IntRange(1), help="CPU threads.  [default: every core]")
direction_option = click.option(
    "--direction",
    type=click.Choice(DIRECTIONS),
    default="combined",
    help="Which decoder of a two-way model writes the caption.",
)


def captioner_options(function: Function) -> Function:
    """Add the options that are `Captioner`'s keyword arguments."""
    options = (model_option, backend_option, precision_option, beam_option, threads_option, direction_option)
    for option in reversed(options):
        function = option(function)
    return function
