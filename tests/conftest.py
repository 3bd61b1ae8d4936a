import os
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import HealthCheck, settings

from tests import pictures

settings.register_profile(
    "quick",
    derandomize=True,
    max_examples=40,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")
ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("EDGECAP_DATA"):
        pytest.skip("set EDGECAP_DATA to the folder of real data sets")
    return Path(os.environ["EDGECAP_DATA"]).resolve()


@pytest.fixture(scope="session", autouse=True)
def environment(tmp_path_factory):
    """Keep out of the user's cache, and let subprocesses find the packages from any folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EDGECAP_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
        yield


@pytest.fixture(scope="session")
def once(tmp_path_factory):
    """`once(name, make)` gives a folder that `make` has filled, once for all workers. Treat it as read-only.

    Set EDGECAP_FIXTURES to a folder to keep these between runs.
    """
    base = tmp_path_factory.getbasetemp()
    shared = Path(
        os.environ.get("EDGECAP_FIXTURES") or (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base)
    )

    def made(name, make):
        with FileLock(shared / f"{name}.lock"):
            if not (shared / f"{name}.made").exists():
                make(shared / name)
                (shared / f"{name}.made").touch()
        return shared / name

    return made


@pytest.fixture(scope="session")
def shapes(once):
    """A data set of `tests.pictures`."""
    return once("shapes", pictures.write_dataset)


@pytest.fixture(scope="session")
def encoder(once):
    return once("encoder", pictures.write_encoder)


@pytest.fixture
def small_designs(monkeypatch, encoder):
    pictures.shrink_designs(monkeypatch, encoder)


@pytest.fixture(scope="session")
def run_of(once, shapes, encoder):
    """The folder of a small model of any design, trained on the shapes."""

    def fit(design, out):
        from train.datasets import load_dataset
        from train.training import Training, train

        with pytest.MonkeyPatch.context() as patch:
            pictures.shrink_designs(patch, encoder)
            changes = {
                "epochs": 24,
                "batch": 8,
                "learning_rate": 1e-2,
                "dropout": 0.0,
                "feature_dropout": 0.0,
                "views": 1,
            }
            train(load_dataset(shapes), Training(design, out=out, changes=changes))

    return lambda design: once(design, lambda out: fit(design, out))


@pytest.fixture(scope="session")
def bundle_of(once, run_of, shapes):
    """The folder of that model's bundle, in every precision."""

    def export(design, out):
        from export.bundling import export_bundle
        from train.checkpoint import load_checkpoint
        from train.datasets import load_dataset

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("export.bundling.ENOUGH", 1)  # so that int8 is the default, as it is in real use
            export_bundle(load_checkpoint(run_of(design)), out, load_dataset(shapes))

    return lambda design: once(f"{design}-bundle", lambda out: export(design, out))


@pytest.fixture(scope="session")
def bundle(bundle_of):
    """A small bundle with attention and a sentinel."""
    return bundle_of("adaptive")
