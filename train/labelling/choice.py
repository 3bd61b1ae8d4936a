"""From the names that a user gives to a teacher. A teacher's libraries are imported only when it is loaded."""

import os
from dataclasses import dataclass
from pathlib import Path

from runtime.errors import EdgecapError
from train.labelling.teacher import DEFAULT_MODEL, Teacher

POOL_SUFFIXES = (".txt", ".jsonl", ".xz")


@dataclass(frozen=True)
class TeacherChoice:
    """Which teacher to ask, and how.

    Args:
        names: One hub model or folder, one endpoint's address, or any number of files of sentences.
        model: The model's name at an endpoint.
        prompt: What a model is asked about each photo.
        concurrency: The requests that an endpoint is sent at once.
        timeout: The seconds that an endpoint may take over one reply.
        threads: CPU threads, or None for every core.
    """

    names: tuple[str, ...] = (DEFAULT_MODEL,)
    model: str | None = None
    prompt: str | None = None
    concurrency: int = 4
    timeout: float = 120.0
    threads: int | None = None

    def __post_init__(self) -> None:
        if len(self.names) != 1 and not self.is_pool:
            raise ValueError("give one --teacher; only files of sentences can be pooled")
        if self.is_endpoint and not self.model:
            raise ValueError("an endpoint needs --teacher-model, the name of one of its vision models")
        if self.model and not self.is_endpoint:
            raise ValueError("--teacher-model is for an endpoint; give --teacher its http:// address")
        if self.prompt and self.is_pool:
            raise ValueError("a pool of sentences takes no --prompt")

    @property
    def is_endpoint(self) -> bool:
        return _is_address(self.names[0])

    @property
    def is_pool(self) -> bool:
        return all(_is_sentences(name) for name in self.names)

    def load(self) -> Teacher:
        if self.is_endpoint:
            from train.labelling.endpoint import Endpoint

            return Endpoint(self.names[0], self.model or "", self.prompt, self.timeout)
        if self.is_pool and (missing := [name for name in self.names if not os.path.isfile(name)]):
            raise EdgecapError(f"the teacher {missing[0]} is no file; name a file of sentences")
        if ":" in self.names[0] and not os.path.exists(self.names[0]):
            raise EdgecapError(
                "the teacher is no hub model; an endpoint's address begins with http:// or https://"
            )
        import torch

        if self.threads:
            torch.set_num_threads(self.threads)
        if self.is_pool:
            from train.labelling.pool import Pool

            return Pool([Path(name) for name in self.names])
        from train.labelling.hub import load_teacher

        return load_teacher(self.names[0], self.prompt)


def _is_address(name: str) -> bool:
    return name.lower().startswith(("http://", "https://"))


def _is_sentences(name: str) -> bool:
    return not _is_address(name) and (os.path.isfile(name) or name.lower().endswith(POOL_SUFFIXES))
