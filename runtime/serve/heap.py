"""Giving freed memory back to the system.

glibc has a heap for each thread, and keeps what is freed in the middle of one. Every reconnection leaves a
decoder's frames there, so without this a server's memory creeps up for as long as it has heaps to fill.
"""

import ctypes
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager

PERIOD = 10.0  # seconds


@contextmanager
def trimming() -> Iterator[None]:
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    malloc_trim, ended = ctypes.CDLL(None).malloc_trim, threading.Event()

    def trim() -> None:
        while not ended.wait(PERIOD):
            malloc_trim(ctypes.c_size_t(0))

    thread = threading.Thread(target=trim, name="edgecap-trim", daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
