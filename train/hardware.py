"""Where training runs, and in which precision."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from runtime.cores import usable_cores

SHARED = "/dev/shm"


def device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    return torch.device("cpu")


def has_bfloat16() -> bool:
    """Whether bf16 is native here; emulated, it is slower than fp32."""
    if torch.cuda.is_available():
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def fast_dtype() -> torch.dtype:
    return torch.bfloat16 if has_bfloat16() else torch.float32


def mixed_precision(enabled: bool = True) -> torch.autocast:
    return torch.autocast(device().type, torch.bfloat16, enabled=enabled and has_bfloat16())


@contextmanager
def without_tf32() -> Iterator[None]:
    """cuDNN rounds fp32 convolutions to 10 bits unless it is told not to."""
    before, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, False
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = before


def loader_workers() -> int:
    """Processes that read batches ahead. On a few cores they would only take time from the model."""
    if torch.cuda.is_available():
        wanted = min(usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)), 8)
    else:
        wanted = torch.get_num_threads() // 4
    # They hand batches over in shared memory, of which a container may have just 64 MB.
    return min(wanted, shutil.disk_usage(SHARED).free // (128 << 20)) if os.path.isdir(SHARED) else wanted
