"""Stand-ins for a phone's photos, for `export.compare --photos`: python -m benchmarks.large_photos PHOTOS OUT"""

from itertools import islice
from pathlib import Path

import click
import numpy as np
from PIL import Image

from runtime.cli import command
from runtime.folders.walk import Walk
from runtime.images import upright

SIZE, COUNT = (4000, 3000), 16
GRAIN = 4.0  # levels of noise. An enlarged photo is smooth, so without it the file would be small and quick to decode


@command
@click.argument("photos", type=click.Path(exists=True))
@click.argument("out", type=click.Path(file_okay=False, path_type=Path))
def main(photos: str, out: Path) -> None:
    """Enlarge the first 16 of PHOTOS to 12-megapixel JPEGs of about 3 MB, in the new folder OUT."""
    out.mkdir(parents=True)
    random = np.random.default_rng(0)
    for index, photo in enumerate(islice(Walk([photos]), COUNT)):
        pixels = np.asarray(upright(photo.path).resize(SIZE, Image.Resampling.BICUBIC))
        grainy = pixels + GRAIN * random.standard_normal((*SIZE[::-1], 1), np.float32)
        Image.fromarray(grainy.clip(0, 255).astype(np.uint8)).save(out / f"{index}.jpg", quality=90)


if __name__ == "__main__":
    main()
