import os
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from tests.pictures import SIZE, picture, write_encoder
from train.inputs import features as module
from train.inputs.features import cached_features
from train.inputs.views import CAMERA, FAULTS, view_of
from train.models.encoders import Encoder, EncoderConfig


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGECAP_CACHE", str(tmp_path / "cache"))
    for index in range(10):
        Image.fromarray(picture(index)[0]).save(tmp_path / f"{index}.bmp")
    return sorted(tmp_path.glob("*.bmp"))


def counting(folder):
    """An encoder, and the size of each batch that it is given."""
    encoder, sizes = Encoder(EncoderConfig(str(folder), SIZE, 1).pinned()), []
    encoder.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    return encoder, sizes


def test_adding_renaming_and_reordering_photos_computes_only_the_new_one(photos, encoder, tmp_path):
    network, sizes = counting(encoder)
    first = cached_features(network, photos[:9])[np.arange(9)]
    sizes.clear()
    moved = [shutil.copy(photos[0], tmp_path / "copy.bmp"), *photos[::-1]]
    again = cached_features(network, moved)
    assert sizes == [1]
    torch.testing.assert_close(again[np.array([0, 10, 2])], first[[0, 0, 8]], rtol=0, atol=0)


def test_the_cache_follows_the_images_and_the_encoder(photos, tmp_path):
    def features(seed):
        return cached_features(counting(write_encoder(tmp_path / "encoder", seed=seed))[0], photos[:1])[[0]]

    first, status = features(0), photos[0].stat()
    shutil.copyfile(photos[3], photos[0])  # of the same size and, next, the same date
    os.utime(photos[0], ns=(status.st_atime_ns, status.st_mtime_ns))
    second = features(0)
    assert not torch.allclose(first, second) and not torch.allclose(second, features(1))


def test_a_shard_that_was_cut_short_is_computed_again_and_the_others_are_not(photos, encoder, monkeypatch):
    monkeypatch.setattr(module, "SHARD", 1)
    network, sizes = counting(encoder)
    cached_features(network, photos[:1])
    cached = cached_features(network, photos)
    whole, (shard, _) = cached[np.arange(10)], cached.shards.places[cached.keys[0]]
    shard.write_bytes(shard.read_bytes()[:-1])
    sizes.clear()
    torch.testing.assert_close(cached_features(network, photos)[np.arange(10)], whole)
    assert sizes == [1]


def test_views_repeat_and_every_camera_fault_changes_the_picture(photos):
    views = [view_of(photos[0], SIZE, CAMERA + view, b"key") for view in (2, 2, 4)]
    assert (views[0] == views[1]).all() and (views[0] != views[2]).any()
    assert (view_of(photos[0], SIZE, 1, b"key") == picture(0)[0][:, ::-1]).all()
    for fault, _ in FAULTS:
        spoilt = fault(picture(0)[0], np.random.default_rng(1))
        assert spoilt.shape == (SIZE, SIZE, 3) and spoilt.dtype == np.uint8
        assert 0 < np.abs(spoilt.astype(int) - picture(0)[0]).mean() < 60
