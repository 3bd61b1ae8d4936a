import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runtime.bundle import read_manifest
from runtime.errors import BundleError
from runtime.manifest import Manifest, manifest_digest

RELEASED = json.loads((Path(__file__).parents[1] / "format1/bundle/manifest.json").read_bytes())
FILE = RELEASED["files"]["probes.npz"]


def written(folder, **changes):
    content = {key: value for key, value in (RELEASED | changes).items() if value is not ...}
    (folder / "manifest.json").write_text(json.dumps(content | {"digest": manifest_digest(content)}))
    return folder


def test_a_manifest_of_format_1_is_read_whole():
    again = json.loads(Manifest.parse(RELEASED).text())
    assert again.pop("unsure_below") is None and again["precisions"]["int8"].pop("openvino") is False
    assert again | {"digest": ""} == RELEASED | {"digest": ""}


def test_the_threshold_is_read_and_keys_of_later_releases_are_ignored(tmp_path):
    assert read_manifest(written(tmp_path, unsure_below=0.4, later=[1])).unsure_below == 0.4


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"search": ...}, "search is missing"),
        ({"image": {"size": "64"}}, "image.size is not valid"),
        ({"image": {"size": 0}}, "image.size is not valid"),
        ({"unsure_below": 40}, "unsure_below is not valid"),
        ({"evidence_weights": [1.0, float("nan")]}, "evidence_weights is not valid"),
        ({"files": {"probes.npz": FILE}}, "files is not valid"),
        ({"files": RELEASED["files"] | {"../notes.txt": FILE}}, "files is not valid"),
    ],
)
def test_a_wrong_value_is_named(tmp_path, changes, message):
    with pytest.raises(BundleError, match=message):
        read_manifest(written(tmp_path, **changes))


scalars = st.none() | st.booleans() | st.integers(-9, 9) | st.floats() | st.text(max_size=3)
values = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=3), inner))


@given(st.sampled_from(sorted(RELEASED.keys() - {"format", "digest"})), values)
def test_any_value_is_kept_or_refused_by_its_key(key, value):
    try:
        manifest = Manifest.parse(RELEASED | {key: value})
    except ValueError as error:
        assert str(error).startswith(key)
    else:
        assert json.loads(manifest.text())[key] == value
