import numpy as np
import pytest
import torch

from tests.pictures import SIZE, picture, write_siglip
from train import hardware
from train.models import accelerated
from train.models.encoders import Encoder, EncoderConfig

PIXELS = torch.from_numpy(np.stack([picture(index)[0] for index in range(4)]))


@pytest.fixture(scope="module")
def folder(once):
    return once("siglip", write_siglip)


def test_the_last_region_is_the_embedding_that_transformers_gives(folder):
    from transformers import SiglipModel

    theirs = SiglipModel.from_pretrained(folder).vision_model(PIXELS.permute(0, 3, 1, 2) / 127.5 - 1)
    ours = Encoder(EncoderConfig(str(folder), SIZE, 4).pinned())(PIXELS)
    expected = torch.cat([theirs.last_hidden_state, theirs.pooler_output.unsqueeze(1)], 1)
    torch.testing.assert_close(ours, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.skipif(not accelerated.available(), reason="needs a CPU with VNNI and bf16")
def test_in_8_bits_features_stay_close_and_do_not_depend_on_the_batch(folder):
    exact = Encoder(EncoderConfig(str(folder), 48, 2).pinned())
    fast, pixels = exact.fastest(), PIXELS[:, :48, :48]
    with hardware.mixed_precision():
        together, alone = fast(pixels).float(), fast(pixels[:1]).float()
    assert fast is not exact and torch.cosine_similarity(together, exact(pixels), dim=-1).min() > 0.995
    torch.testing.assert_close(together[:1], alone, atol=0.05, rtol=0.02)
