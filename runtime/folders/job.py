"""One run over some paths: find what is left to do, caption it, and hand each result to the outputs."""

import logging
import os
import sys
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from tqdm import tqdm

from runtime.captioner import Captioner
from runtime.errors import EdgecapError, ImageError, ModelError
from runtime.files import guard_outputs, is_stream
from runtime.folders.cluster import RayCaptioner
from runtime.folders.drafts import journal_of
from runtime.folders.formats import FORMATS, one_line
from runtime.folders.output import Output, PhotoError
from runtime.folders.resumable import file_output
from runtime.folders.sheets import Sheets
from runtime.folders.sidecars import Sidecars
from runtime.folders.stream import stream_output
from runtime.folders.walk import Photo, Walk, is_image_name
from runtime.folders.xmp import Xmp
from runtime.images.sources import read_stream
from runtime.result import Caption, Result

log = logging.getLogger("edgecap")
STDIN = "-"


@dataclass(frozen=True)
class FolderOptions:
    """What `caption_folders` writes.

    Args:
        format: "text", "jsonl", "csv" or "coco". By default the one that the suffix of `out` names, else text.
        out: A file for the records, which a later run goes on with.
        sidecar: Write a `.txt` beside each photo.
        explain: A folder for attention sheets.
        overwrite: Caption everything again. What a person has edited is kept.
        batch: Images per batch. By default the backend's choice.
        xmp: Write a description into a `.xmp` beside each photo.
    """

    format: str | None = None
    out: Path | None = None
    sidecar: bool = False
    explain: Path | None = None
    overwrite: bool = False
    batch: int | None = None
    xmp: bool = False

    def __post_init__(self) -> None:
        if self.format not in (None, *FORMATS):
            raise EdgecapError(f"format must be one of {', '.join(FORMATS)}, not {self.format!r}")
        if self.out and is_image_name(Path(self.out).name):
            raise EdgecapError(f"{self.out} is an image's name; give --out a name such as captions.jsonl")
        if self.out and Path(self.out).suffix.lower() == ".xmp":
            raise EdgecapError(
                "--out writes one list of captions, not XMP; for a .xmp beside each photo, use --xmp"
            )


@dataclass(frozen=True)
class Summary:
    captioned: int = 0
    failed: int = 0
    skipped: int = 0  # done before this run
    unsure: int = 0  # of those captioned


def caption_folders(
    captioner: Captioner | RayCaptioner,
    paths: Sequence[str | os.PathLike[str]] | str | os.PathLike[str],
    options: FolderOptions | None = None,
    stream: IO[bytes] | None = None,
) -> Summary:
    """Caption every image under `paths`, into `options.out`, else `stream`, else standard output.

    A photo that fails is logged and counted, and the others go on. The string "-" alone is standard input.
    """
    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    names = [os.fspath(path) for path in given]
    return _Job(captioner, names, options or FolderOptions(), stream, STDIN in given).run()


class _Job:
    def __init__(
        self,
        captioner: Captioner | RayCaptioner,
        paths: list[str],
        options: FolderOptions,
        stream: IO[bytes] | None,
        piped: bool,
    ) -> None:
        self.captioner, self.paths, self.options, self.stream = captioner, paths, options, stream
        self.counts: Counter[str] = Counter()
        self.walk = Walk(paths, exclude=[options.explain] if options.explain else [])
        self.photos: Iterable[Photo] = [self._piped_photo()] if piped else self.walk
        if not piped and not any(map(os.path.lexists, paths)):
            raise EdgecapError(
                f"{one_line(paths[0]) if paths else 'the input'} does not exist; check the path"
            )
        if options.explain and not captioner.has_attention:
            raise EdgecapError("this model has no attention to draw; choose another, or leave --explain out")

    def run(self) -> Summary:
        # A file with no journal may be anyone's work, so its refusal does not suggest --overwrite.
        out, overwrite = self.options.out and Path(self.options.out), self.options.overwrite or None
        guard_outputs([out], self.paths, lambda real: journal_of(real).exists(), overwrite)
        outputs = self._files_per_photo()  # these only look, so a refusal comes before anything is written
        if next(iter(self.photos), None) is None:
            raise EdgecapError(f"found no images{self._passed_over()}; check the path")
        with ExitStack() as stack:
            outputs.append(self._records(stack))
            bar = stack.enter_context(self._bar())
            for photo, result in self._results(self._pending(outputs, bar)):
                self._write(outputs, photo, result)
                bar.update()
        for note in (note for output in outputs for note in output.notes()):
            log.info("%s", note)
        summary = Summary(**self.counts)
        unsure = f" ({summary.unsure} unsure)" if summary.unsure else ""
        log.info(
            "%d captioned%s, %d failed, %d already done%s",
            *(summary.captioned, unsure, summary.failed, summary.skipped, self._passed_over()),
        )
        return summary

    def _piped_photo(self) -> Photo:
        options = self.options
        elsewhere = isinstance(self.captioner, RayCaptioner)
        if len(self.paths) > 1 or options.sidecar or options.xmp or options.explain or elsewhere:
            raise EdgecapError(
                "- reads one image; give it no other path, nor --sidecar, --xmp, --explain or --ray"
            )
        if sys.stdin.isatty():
            raise EdgecapError("- reads an image from standard input; pipe one in, or give its path")
        return Photo(STDIN, "", STDIN, read_stream(sys.stdin.buffer))

    def _files_per_photo(self) -> list[Output]:
        options, fingerprint = self.options, self.captioner.fingerprint
        outputs: list[Output] = []
        if options.explain:
            outputs.append(Sheets(Path(options.explain), self.paths, options.overwrite))
        if options.sidecar:
            outputs.append(Sidecars(self.photos, fingerprint, options.overwrite))
        if options.xmp:
            outputs.append(Xmp(self.photos, fingerprint, options.overwrite))
        return outputs

    def _records(self, stack: ExitStack) -> Output:
        options, out = self.options, Path(self.options.out or "")
        named = next((name for name, kind in FORMATS.items() if kind.suffix == out.suffix.lower()), "text")
        form = FORMATS[options.format or named]()
        if not options.out:
            wanted = not (options.sidecar or options.xmp)  # beside those, printing only shows what was done
            return stack.enter_context(
                stream_output(self.stream or sys.stdout.buffer, form, self.photos, wanted)
            )
        if is_stream(out):
            return stack.enter_context(
                stream_output(stack.enter_context(out.open("ab")), form, self.photos, True)
            )
        return stack.enter_context(
            file_output(out, form, self.photos, self.captioner.fingerprint, options.overwrite)
        )

    def _bar(self) -> tqdm:
        results_on_screen = not self.options.out and (self.stream or sys.stdout).isatty()
        shown = sys.stderr.isatty() and not results_on_screen
        total = sum(1 for _ in self.photos) if shown else None
        return tqdm(total=total, unit="image", disable=not shown, leave=False)

    def _pending(self, outputs: Sequence[Output], bar: tqdm) -> Iterator[Photo]:
        for photo in self.photos:
            _ = photo.stamp  # taken before the photo is read, so that a change in between is seen next time
            if any(output.wants(photo) for output in outputs):
                yield photo
            else:
                self.counts["skipped"] += 1
                bar.update()

    def _results(self, photos: Iterable[Photo]) -> Iterator[tuple[Photo, Result]]:
        if self.options.explain or self.photos is not self.walk:
            yield from ((photo, self._caption_one(photo)) for photo in photos)
            return
        ahead: deque[Photo] = deque()

        def sources() -> Iterator[str]:
            for photo in photos:
                ahead.append(photo)
                yield photo.location

        for result in self.captioner.caption_many(sources(), batch=self.options.batch, errors="return"):
            yield ahead.popleft(), result

    def _caption_one(self, photo: Photo) -> Result:
        source = photo.location if photo.content is None else photo.content
        try:
            return self.captioner.caption(source, attention=bool(self.options.explain))
        except (ImageError, ModelError) as error:
            return error

    def _write(self, outputs: Sequence[Output], photo: Photo, result: Result) -> None:
        failures: list[Exception] = [] if isinstance(result, Caption) else [result]
        for output in outputs:
            try:
                output.write(photo, result)
            except PhotoError as error:
                failures.append(error)
        for failure in failures:
            with tqdm.external_write_mode(sys.stderr):
                log.error("%s", one_line(f"{photo.path}: {failure}"))
        self.counts["failed" if failures else "captioned"] += 1
        self.counts["unsure"] += not failures and isinstance(result, Caption) and result.unsure

    def _passed_over(self) -> str:
        counts = [pair for pair in self.walk.passed_over.most_common(9) if pair[0] not in (".txt", ".xmp")]
        listed = ", ".join(f"{n} {one_line(suffix) or 'without a suffix'}" for suffix, n in counts)
        return f" (passed over other files: {listed})" if listed else ""
