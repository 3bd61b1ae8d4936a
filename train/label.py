"""`edgecap label PATH... --out FILE.jsonl`: have a teacher caption photos and videos, to train on."""

from pathlib import Path
from typing import Any

import click

from runtime.cli import command, threads_option
from train.labelling.choice import TeacherChoice
from train.labelling.job import Summary, label


@command
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option(
    "--out",
    metavar="FILE.jsonl",
    type=click.Path(dir_okay=False, path_type=Path),
    required=True,
    help="The labels file, which loads as --data. Running again does only what is left.",
)
@click.option(
    "--teacher",
    "names",
    metavar="NAME",
    multiple=True,
    default=TeacherChoice.names,
    help="A vision-language model on the hub or in a folder; an OpenAI-compatible endpoint, such as "
    "http://localhost:11434/v1, which is sent the photos; or a file of sentences (repeat to pool several).",
)
@click.option("--limit", metavar="N", type=click.IntRange(1), help="Label only the N most varied pictures.")
@click.option("--prompt", help="What a model is asked about each photo.  [default: a short caption]")
@click.option(
    "--teacher-model",
    "model",
    metavar="NAME",
    help="The model at an endpoint. Its key, if it needs one, is read from EDGECAP_TEACHER_KEY.",
)
@click.option(
    "--concurrency",
    type=click.IntRange(1, 64),
    default=TeacherChoice.concurrency,
    help="Requests to an endpoint at once.",
)
@click.option(
    "--timeout",
    type=click.FloatRange(0, 86400, min_open=True),
    default=TeacherChoice.timeout,
    help="Seconds for one reply from an endpoint.",
)
@threads_option
def main(paths: tuple[str, ...], out: Path, limit: int | None, **settings: Any) -> None:
    """Have a teacher write captions for photos, folders of photos and videos."""
    try:
        teacher = TeacherChoice(**settings)
    except ValueError as error:
        raise click.UsageError(str(error)) from error
    summary = label(paths, out, teacher, limit)
    click.echo(f"{out}: {_counts(summary)}", err=True)
    if summary.dropped > summary.labelled:
        click.echo(
            'Most answers were dropped; see "rejected" in the file, and try another --prompt.', err=True
        )
    if summary.failed:
        raise SystemExit(1)


def _counts(summary: Summary) -> str:
    others = {
        "of them corrected from other frames": summary.replaced,
        "left with no caption": summary.dropped,
        "there already": summary.skipped,
        "failed": summary.failed,
    }
    return ", ".join([f"{summary.labelled} labelled", *(f"{n} {what}" for what, n in others.items() if n)])


if __name__ == "__main__":
    main()
