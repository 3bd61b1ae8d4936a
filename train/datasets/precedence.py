"""Whose captions count when several files caption one photo. Drafts never do, and people come before models."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from runtime.errors import EdgecapError
from runtime.folders.drafts import LEDGER, Drafts, unmarked
from train.datasets.identity import digests
from train.datasets.matching import Match, MatchedFile

log = logging.getLogger("edgecap")

ACCEPTING = (
    "correct them, or accept those that are right: empty a row's draft field, or delete "
    f"the hidden {LEDGER} or .journal file beside them"
)


def without_drafts(files: Sequence[MatchedFile]) -> tuple[list[MatchedFile], int]:
    """The files without the captions that `edgecap caption` wrote and nobody changed, and the count of those."""
    drafts, kept, count = Drafts(), [], 0
    for annotations, matches in files:
        remaining, before = [], count
        for match in matches:
            record = match.record
            if match.path and record.captions and not record.teacher:
                if annotations.format == "sidecars":
                    own = [
                        text for text in record.captions if not drafts.in_sidecar(Path(record.where), text)
                    ]
                else:
                    own = [
                        text
                        for text in record.captions
                        if not drafts.in_record(annotations.path, match.path, text, record.draft)
                    ]
                count += len(record.captions) - len(own)
                if not own:
                    continue
                match = match._replace(record=record._replace(captions=tuple(map(unmarked, own))))
            remaining.append(match)
        if any(match.path for match in remaining):
            kept.append((replace(annotations, drafted=annotations.drafted or count > before), remaining))
    return kept, count


def by_precedence(files: Sequence[MatchedFile]) -> list[MatchedFile]:
    """A person's annotation files, else sidecars; then, photo by photo, corrected drafts; then labels."""
    sidecars, corrected, labels, written = (list[MatchedFile]() for _ in range(4))
    for file in _without_copies(files):
        format, drafted = file[0].format, file[0].drafted
        kind = {"sidecars": sidecars, "labels": labels}.get(format, corrected if drafted else written)
        kind.append(file)
    if written and sidecars:  # beside annotations, text files are as likely to be boxes or notes
        names = [match.record.where for _, matches in sidecars for match in matches]
        log.warning(f"Sidecars ignored in favour of an annotation file: {len(names)}, such as {names[0]!r}")
    kept = list(written or sidecars)
    _refuse_conflicts(kept)
    corrected = _not_captioned_by(kept, corrected)
    _refuse_conflicts(corrected)
    kept += corrected
    return kept + _not_captioned_by(kept, labels)


def _not_captioned_by(winners: Sequence[MatchedFile], files: Sequence[MatchedFile]) -> list[MatchedFile]:
    if not winners or not files:
        return list(files)
    taken = {_photo(match) for _, matches in winners for match in matches if match.record.captions} - {None}
    kept = []
    for annotations, matches in files:
        remaining = [match for match in matches if _photo(match) not in taken]
        if count := len(matches) - len(remaining):
            log.warning(
                f"{annotations.path}: {count} image(s) take their captions from {winners[0][0].path} instead"
            )
        if any(match.path for match in remaining):
            kept.append((annotations, remaining))
    return kept


def _photo(match: Match) -> str | None:
    return os.path.realpath(match.path) if match.path else None


def _without_copies(files: Sequence[MatchedFile]) -> list[MatchedFile]:
    """Drop files that say the same of the same photos: Kaggle's Flickr30k has `results.csv` twice."""
    if len(files) < 2:
        return list(files)
    samples = [next((m.split or m.folder_split, m.path) for m in matches if m.path) for _, matches in files]
    first: dict[object, MatchedFile] = {}
    for file, (split, _), photo in zip(files, samples, digests([path for _, path in samples]), strict=True):
        records = tuple(match.record._replace(where="") for match in file[1])
        first.setdefault((records, split, photo.pixels), file)
    return list(first.values())


def _refuse_conflicts(files: Sequence[MatchedFile]) -> None:
    """Two files that caption the same image for the same use are versions of each other, not parts."""
    claims: dict[object, list[tuple[Path, str | None]]] = {}
    for annotations, matches in files if len(files) > 1 else ():
        for match in matches:
            if match.path is None:
                continue
            split = match.split or match.folder_split
            earlier = claims.setdefault(match.path if match.record.id is None else match.record.id, [])
            for other, other_split in earlier:
                if other != annotations.path and (split == other_split or None in (split, other_split)):
                    raise EdgecapError(
                        f"{other} and {annotations.path} both caption {match.record.name}; "
                        "pass one of them as --data, or move the other away"
                    )
            earlier.append((annotations.path, split))
