"""One run of labelling: find the pictures, choose among them, ask the teacher, and record what it says."""

import logging
import os
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from multiprocessing.pool import ThreadPool
from pathlib import Path

import numpy as np
from tqdm import tqdm

from runtime import video
from runtime.errors import EdgecapError, ImageError
from runtime.files import sha256
from runtime.folders.formats import one_line
from runtime.folders.walk import Walk
from runtime.images import prepare
from train.labelling import answers, frames
from train.labelling.agreement import agreed
from train.labelling.asking import ask
from train.labelling.background import empty_views
from train.labelling.choice import TeacherChoice
from train.labelling.frames import Still
from train.labelling.records import LabelsFile, Record, open_labels
from train.labelling.variety import SIDE, most_varied

LOG_SECONDS = 30  # between lines of progress, when stderr is no terminal

log = logging.getLogger("edgecap")


@dataclass
class Summary:
    """Counts of pictures."""

    labelled: int = 0
    dropped: int = 0  # asked, and left with no caption
    replaced: int = 0  # frames that took a look-alike's caption, or the empty view's
    skipped: int = 0  # in the file already
    failed: int = 0  # photos and videos


def label(
    paths: Sequence[str], out: Path, teacher: TeacherChoice | None = None, limit: int | None = None
) -> Summary:
    """Give the pictures under `paths` a record in `out`, doing only what earlier runs left.

    Args:
        paths: Photos, folders of photos, and videos.
        out: The labels file. The frames of videos are saved in a folder beside it.
        teacher: By default, SmolVLM on this machine.
        limit: How many of these pictures are to have a record, counting those of earlier runs.
    """
    with open_labels(out) as file:
        return _Job(file, teacher or TeacherChoice(), limit).run(paths)


class _Job:
    def __init__(self, file: LabelsFile, choice: TeacherChoice, limit: int | None) -> None:
        self.file, self.choice, self.limit = file, choice, limit
        self.summary = Summary()
        self.names: dict[str, str] = {}  # these four are by location
        self.digests: dict[str, str] = {}
        self.thumbnails: dict[str, np.ndarray] = {}
        self.stills: dict[str, Still] = {}
        self.frames_folder = os.path.realpath(Path(file.folder, f"{file.path.stem}-frames"))

    def run(self, paths: Sequence[str]) -> Summary:
        videos = [
            path for path in paths if Path(path).suffix.lower() in video.SUFFIXES and os.path.isfile(path)
        ]
        for path in videos:
            self._read_video(path)
        self._read_photos([path for path in paths if path not in videos])
        pictures = [*self.digests, *self.stills]
        if not pictures and not self.summary.failed:
            raise EdgecapError(
                f"found nothing to label in {', '.join(paths[:3])}; name photos, folders or videos"
            )
        self.file.follow(self.digests)
        self.summary.skipped = sum(location in self.file.records for location in pictures)
        waiting = self._choose(pictures)
        self._save_stills([*waiting, *(each for each in self.stills if each in self.file.records)])
        self._label(waiting)
        self._make_frames_agree()
        asked = [record for location in waiting if (record := self.file.records.get(location))]
        self.summary.labelled = sum(bool(record["captions"]) for record in asked)
        self.summary.dropped = len(asked) - self.summary.labelled
        return self.summary

    def _fail(self, message: str) -> None:
        self.summary.failed += 1
        with tqdm.external_write_mode(sys.stderr):
            log.error("%s", one_line(message))

    def _read_photos(self, paths: Sequence[str]) -> None:
        walk = Walk(paths)
        self.names = {photo.location: photo.path for photo in walk if photo.location not in self.stills}
        if passed_over := sum(walk.passed_over[suffix] for suffix in video.SUFFIXES):
            log.warning("Passed over %d videos in folders; name a video to label its frames", passed_over)
        with ThreadPool(self.choice.threads) as pool:
            results = zip(self.names, pool.imap(self._read_photo, self.names), strict=True)
            for location, result in tqdm(results, "Reading", len(self.names), leave=False, disable=None):
                if isinstance(result, str):
                    self.digests[location] = result
                else:
                    self._fail(f"{self.names[location]}: {result}")

    def _read_photo(self, location: str) -> str | ImageError:
        """Its digest; and its thumbnail is kept, if there is a choice to make or a background to find."""
        try:
            if os.path.exists(location) and not os.path.isfile(location):
                return ImageError("not a plain file, so a labels file cannot point to it")
            if self.limit or _is_saved_frame(location):
                self.thumbnails[location] = prepare(location, SIDE)
            return sha256(Path(location))
        except OSError as error:
            return ImageError(f"cannot read the image: {error.strerror}")
        except ImageError as error:
            return error

    def _read_video(self, path: str) -> None:
        stills: list[Still] = []
        try:
            found = frames.find_stills(path, self.frames_folder)
            for still in tqdm(found, "Reading", unit=" frames", leave=False, disable=None):
                stills.append(still)
        except (video.VideoError, OSError) as error:  # the frames before the damage are still labelled
            self._fail(str(error))
        if not self.limit and len(stills) > frames.MOST:
            log.info("%s: taking %d of %d frames; --limit takes more", path, frames.MOST, len(stills))
            stills = frames.thinned(stills)
        for still in stills:
            self.stills[still.location], self.thumbnails[still.location] = still, still.thumbnail

    def _choose(self, pictures: list[str]) -> list[str]:
        """The order does not depend on what is done, so a run that is resumed ends as a whole one would."""
        room = len(pictures) if self.limit is None else max(self.limit - self.summary.skipped, 0)
        if self.limit and room and len(pictures) > self.limit:
            thumbnails = np.stack([self.thumbnails[location].ravel() for location in pictures])
            pictures = [pictures[row] for row in most_varied(thumbnails, self.limit)]
        return [location for location in pictures if location not in self.file.records][:room]

    def _by_video(self, locations: Sequence[str]) -> dict[str, list[Still]]:
        videos = defaultdict(list)
        for location in locations:
            if still := self.stills.get(location):
                videos[still.video].append(still)
        return videos

    def _save_stills(self, locations: Sequence[str]) -> None:
        for path, stills in self._by_video(locations).items():
            frames.save_stills(path, stills)
            self.digests |= {still.location: sha256(Path(still.location)) for still in stills}

    def _label(self, waiting: Sequence[str]) -> None:
        """Copies of a photo get a record each, from one answer."""
        known = {record.get("sha256"): record for record in self.file.records.values()}
        copies, repeated = defaultdict(list), []
        for location in waiting:
            if earlier := known.get(self.digests[location]):
                repeated.append(self._record(location, earlier["captions"], earlier["teacher"]))
            else:
                copies[self.digests[location]].append(location)
        if repeated:
            self.file.append(repeated)
        if not copies:
            return
        teacher, firsts = self.choice.load(), [locations[0] for locations in copies.values()]
        concurrency = self.choice.concurrency if self.choice.is_endpoint else 1
        with (
            closing(ask(teacher, firsts, concurrency)) as batches,
            closing(_Progress(len(firsts))) as progress,
        ):
            for batch in batches:
                records = []
                for first, result in batch.items():
                    for location in copies[self.digests[first]]:
                        if isinstance(result, ImageError):
                            self._fail(f"{self.names.get(location, location)}: {result}")
                        else:
                            records.append(self._screened(location, result, teacher.name))
                self.file.append(records)
                progress.add(len(batch))

    def _screened(self, location: str, texts: list[str], teacher: str) -> Record:
        if self.choice.is_pool:  # people wrote its sentences
            return self._record(location, texts, teacher)
        captions = list(filter(None, map(answers.caption, texts)))
        record = self._record(location, captions, teacher)
        return record | {"rejected": texts} if texts and not captions else record

    def _record(self, location: str, captions: list[str], teacher: str) -> Record:
        record: Record = {
            "path": self.file.spell(location),
            "sha256": self.digests[location],
            "captions": captions,
            "teacher": teacher,
        }
        is_frame = location in self.stills or _is_saved_frame(location)
        return record | {"unchecked": captions} if is_frame else record

    def _make_frames_agree(self) -> None:
        """Each frame is judged once, and not at all if a user has corrected it."""
        self.file.read()  # for what was corrected while the teacher ran
        records = self.file.records
        if not any("unchecked" in record for record in records.values()):
            return
        for location, captions in list(self._verdicts()):
            record = records[location]
            if record.pop("unchecked", None) == record["captions"]:
                if outvoted := [text for text in record["captions"] if text not in captions]:
                    record["rejected"] = outvoted
                self.summary.replaced += any(text not in record["captions"] for text in captions)
                record["captions"] = captions
        self.file.save()

    def _verdicts(self) -> Iterator[tuple[str, list[str]]]:
        """A camera's saved frames lie too far apart in time to outvote each other, but share a background."""
        said = {location: record["captions"] for location, record in self.file.records.items()}
        for stills in self._by_video([each for each in self.stills if each in said]).values():
            locations = [still.location for still in stills]
            yield from zip(locations, agreed(stills, [said[each] for each in locations]), strict=True)
        if saved := sorted(filter(_is_saved_frame, said.keys() & self.thumbnails.keys())):
            thumbnails = np.stack([self.thumbnails[each] for each in saved])
            empty = empty_views(thumbnails, [said[each] for each in saved])
            for row, location in enumerate(saved):
                yield location, [empty[row]] if row in empty else said[location]


def _is_saved_frame(location: str) -> bool:
    return bool(frames.SAVED_FRAME.fullmatch(os.path.basename(location)))


class _Progress:
    """A bar on a terminal, and a line now and then in a log."""

    def __init__(self, total: int) -> None:
        self._bar = tqdm(desc="Labelling", total=total, unit="photo", leave=False, disable=None, smoothing=0)
        self._total, self._done = total, 0
        self._start = self._due = time.monotonic()

    def add(self, count: int) -> None:
        self._bar.update(count)
        self._done += count
        if self._bar.disable and (now := time.monotonic()) >= self._due and self._done < self._total:
            left = (now - self._start) / self._done * (self._total - self._done)
            log.info("%d of %d done, %s left", self._done, self._total, tqdm.format_interval(left))
            self._due = now + LOG_SECONDS

    def close(self) -> None:
        self._bar.close()
