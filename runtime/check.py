"""`edgecap check`: which backends work on this device, and do they reproduce the reference?"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass

import click

from runtime.backends import open_backend, precisions_for
from runtime.bundle import Bundle
from runtime.cli import backend_option, command, model_option, precision_option, threads_option
from runtime.errors import BackendError
from runtime.loading import load_bundle
from runtime.options import BACKENDS, DEFAULT_BEAM
from runtime.probes import check_probes


@dataclass(frozen=True)
class Finding:
    backend: str
    precision: str
    status: str  # "ok", "failed" or "unavailable"
    detail: str


def check(
    bundle: Bundle, backend: str = "auto", precision: str = "auto", threads: int | None = None
) -> Iterator[Finding]:
    """Check every file's hash, then run the probes on each backend and precision asked for."""
    for file in bundle.manifest.files:
        bundle.read(file)
    for name in BACKENDS if backend == "auto" else [backend]:
        for each in (precision == "auto" and precisions_for(bundle, name)) or [precision]:
            try:
                opened = open_backend(bundle, name, each, DEFAULT_BEAM, threads)
            except BackendError as error:
                yield Finding(name, each, "unavailable", str(error))
                continue
            try:
                opened.prove()
                agreement = check_probes(opened)
            except BackendError as error:
                yield Finding(name, each, "failed", str(error))
            else:
                yield Finding(name, each, "failed" if agreement.failure else "ok", str(agreement))


@command
@model_option
@backend_option
@precision_option
@threads_option
def main(model: str | None, backend: str, precision: str, threads: int | None) -> None:
    """Check a bundle on this device against PyTorch's recorded answers."""
    statuses = set()
    for finding in check(load_bundle(model, backend, precision), backend, precision, threads):
        click.echo(f"{finding.backend:<9} {finding.precision:<5} {finding.status:<12} {finding.detail}")
        statuses.add(finding.status)
    if "failed" in statuses or "ok" not in statuses:
        sys.exit(1)


if __name__ == "__main__":
    main()
