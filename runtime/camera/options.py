"""How a source is watched. The command reads its defaults here, without importing OpenCV."""

import math
from dataclasses import dataclass

from runtime.errors import EdgecapError

SAVE_LIMIT = 1000  # photos in a folder of saved frames


@dataclass(frozen=True)
class WatchOptions:
    every: float = 0.0  # seconds between observations; 0 is every frame
    hold: float = 1.0  # a caption stays until the model has not given it for this many seconds
    unsure_below: float | None = None  # confidence; None is the model's own threshold
    timeout: float = 5.0  # seconds without a frame before a live source counts as lost
    wait: bool = False  # keep trying a live source that is down at the start

    def __post_init__(self) -> None:
        if not (0 <= self.every < math.inf and self.hold >= 0):
            raise EdgecapError("every and hold are seconds, and must be 0 or more")
        if not 0 < self.timeout <= 3600:
            raise EdgecapError(f"timeout must be above 0 and at most 3600 seconds, not {self.timeout}")
        if self.unsure_below is not None and not 0 <= self.unsure_below <= 1:
            raise EdgecapError(f"unsure_below must be between 0 and 1, not {self.unsure_below}")
