"""Letting other threads finish the image in hand before the process forks or exits.

A thread that returns from C++ code while Python is shutting down aborts the process. A fork copies the locks
that other threads hold, without the threads that would release them.
"""

import atexit
import logging  # noqa: F401  # Its fork handler, which takes a lock, must be registered first and so run last.
import os
import threading


class Gate:
    """A re-entrant context that any number of threads may be in, and that one thread may close."""

    def __init__(self) -> None:
        self._reset()

    def _reset(self) -> None:
        self._changed = threading.Condition(threading.Lock())
        self._depths: dict[int, int] = {}  # by thread
        self._closer: int | None = None
        self._final = False

    def __enter__(self) -> None:
        thread = threading.get_ident()
        with self._changed:
            while self._closer is not None and self._closer != thread and thread not in self._depths:
                if self._final:
                    raise SystemExit  # ends a daemon thread without a word
                self._changed.wait()
            self._depths[thread] = self._depths.get(thread, 0) + 1

    def __exit__(self, *_: object) -> None:
        thread = threading.get_ident()
        with self._changed:
            if (depth := self._depths.pop(thread, 1) - 1) > 0:
                self._depths[thread] = depth
            elif self._closer is not None:
                self._changed.notify_all()

    def close(self, final: bool = False) -> None:
        """Keep other threads out, and wait for those inside to leave."""
        thread = threading.get_ident()
        with self._changed:
            self._changed.wait_for(lambda: self._closer in (None, thread) or thread in self._depths)
            if self._closer in (None, thread):
                self._closer, self._final = thread, self._final or final
                self._changed.wait_for(lambda: self._depths.keys() <= {thread})

    def open(self) -> None:
        with self._changed:
            if self._closer == threading.get_ident() and not self._final:
                self._closer = None
                self._changed.notify_all()


GATE = Gate()
atexit.register(GATE.close, final=True)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=GATE.close, after_in_parent=GATE.open, after_in_child=GATE._reset)
