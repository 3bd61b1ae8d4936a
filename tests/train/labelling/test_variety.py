import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from train.labelling import variety


@given(arrays(np.uint8, st.tuples(st.integers(1, 20), st.just(3))), st.integers(1, 25))
def test_each_choice_is_the_farthest_from_those_before(points, count):
    rows = variety.most_varied(points, count)
    assert len(set(rows)) == len(rows) == min(count, len(points))
    distances = np.square(points[:, None].astype(int) - points).sum(-1)
    for place in range(1, len(rows)):
        gaps = distances[:, rows[:place]].min(1)
        assert gaps[rows[place]] == pytest.approx(gaps.max(), abs=0.5)


def test_a_large_job_still_finds_every_rare_kind(monkeypatch):
    monkeypatch.setattr(variety, "GROUP", 300)
    monkeypatch.setattr(variety, "EXACT", 0)
    random = np.random.default_rng(0)
    kinds = random.permutation(np.r_[np.zeros(1000, int), 1:21])
    points = (random.integers(0, 250, (21, 48))[kinds] + random.integers(0, 5, (1020, 48))).astype(np.uint8)
    assert len(set(kinds[variety.most_varied(points, 25)])) == 21
