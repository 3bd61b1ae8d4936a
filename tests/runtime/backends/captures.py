"""Under a recording CUDA driver: capture each graph of these bundles, and write each capture's calls as JSON.

Usage: python -m tests.runtime.backends.captures OUT.json BUNDLE...
"""

import json
import os
import re
import sys
from itertools import product
from pathlib import Path

import numpy as np

from runtime.backends import open_backend, precisions_for
from runtime.bundle import Bundle
from runtime.decode import Decoding

BATCHES = (1, 4)

if __name__ == "__main__":
    out, *folders = map(Path, sys.argv[1:])
    labels = []
    for bundle, batch in product(map(Bundle.open, folders), BATCHES):
        for precision in precisions_for(bundle, "cuda"):
            decoding = Decoding(open_backend(bundle, "cuda", precision, 3), batch, bundle.search(3))
            decoding.encode([np.zeros((bundle.size, bundle.size, 3), np.uint8)] * batch)
            for steps in decoding.steps:
                decoding.memory.capture([steps.bind(0, batch)])
            graphs = ["encoder", *(steps.graph for steps in decoding.steps)]
            labels += [
                {"bundle": str(bundle.path), "precision": precision, "batch": batch, "graph": g}
                for g in graphs
            ]
    captured = re.findall(r"BEGIN.*?\n(.*?)C END", Path(os.environ["CUDA_RECORD"]).read_text(), re.S)
    out.write_text(
        json.dumps(
            [{**label, "calls": calls.splitlines()} for label, calls in zip(labels, captured, strict=True)]
        )
    )
