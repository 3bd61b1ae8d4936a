"""The search, in PyTorch and inside the step graph."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from export.bundling import export_bundle
from runtime import Captioner
from runtime.vocabulary import Vocabulary
from tests.oracle import assert_as_oracle
from tests.pictures import SIZE, picture, random_model
from train.checkpoint import Checkpoint, save_checkpoint
from train.models import DESIGNS
from train.models.contract import Decoder, Design, Step
from train.models.encoders import EncoderConfig
from train.models.model import Model, ModelConfig
from train.models.reference import ReferenceCaptioner

IMAGES = [picture(index)[0] for index in range(17)]
WORDS = ("_", "a", "the", "cat", "dog")
UNKNOWN, START = 5, 6


class Bigrams(Decoder):
    """Looks the next word's probabilities up from the last word."""

    def __init__(self, sizes):
        super().__init__()
        self.embed = nn.Embedding(sizes.words, sizes.words)

    def start(self, features):
        return (), (features[:, :1, :1] * 0,)

    def step(self, token, memory, state):
        return Step(self.embed(token) + state[0], state)

    def head(self, hidden):
        return hidden


def exported(model, folder):
    save_checkpoint(folder / "model.safetensors", model, {})
    return export_bundle(
        Checkpoint(folder / "model.safetensors", model, {}), folder / "bundle", precisions=["fp32"]
    ).path


@pytest.fixture
def bigrams(monkeypatch, encoder, tmp_path):
    """For a table of probabilities, a function that captions at a beam width, in PyTorch and in the engine alike."""
    config = EncoderConfig(str(encoder), SIZE, 1).pinned()
    monkeypatch.setitem(DESIGNS, "bigrams", Design(Bigrams, config, 0, 0, {}))

    def make(table):
        model = Model(ModelConfig("bigrams", config, 0, 0, max_steps=5), Vocabulary(WORDS))
        probabilities = torch.full((7, 7), 1e-9)
        for last, row in table.items():
            probabilities[last, list(row)] = torch.tensor(list(row.values()))
        model.decoders[0].embed.weight.data = probabilities.log()
        bundle = exported(model, tmp_path)

        def caption(beam):
            ours, theirs = (
                one.caption(IMAGES[0])
                for one in (Captioner(bundle, beam=beam), ReferenceCaptioner(model, beam))
            )
            assert (ours.text, ours.cut_off) == (theirs.text, theirs.cut_off)
            return ours

        return caption

    return make


def test_a_wider_beam_finds_what_greedy_misses(bigrams):
    caption = bigrams(
        {START: {1: 0.6, 2: 0.4}, 1: {3: 0.55, 4: 0.45}, 2: {4: 0.9, 3: 0.1}, 3: {0: 1.0}, 4: {0: 1.0}}
    )
    assert caption(1).text == "a cat"
    assert caption(2).text == caption(20).text == "the dog"
    assert caption(2).score == pytest.approx(np.log(0.36), abs=1e-5)


def test_a_model_that_prefers_special_tokens_and_never_stops_gives_words_marked_as_cut_off(bigrams):
    caption = bigrams({last: {UNKNOWN: 0.5, START: 0.3, 4: 0.15, 3: 0.05} for last in range(7)})
    assert (caption(2).text, caption(2).cut_off) == ("dog dog dog dog dog", True)
    assert set(caption(20).words) <= set(WORDS[1:])  # a beam wider than the vocabulary


def test_a_model_that_would_stop_at_once_says_a_word_first(bigrams):
    caption = bigrams({START: {0: 0.9, 4: 0.1}, 4: {0: 1.0}})
    assert caption(1).text == caption(3).text == "dog"


@given(
    st.sampled_from(list(DESIGNS)),
    st.integers(0, 999),
    st.integers(1, 14),
    st.integers(1, 3),
    st.sampled_from([0, 0.7]),
)
@settings(max_examples=25)
def test_the_search_equals_the_oracle(encoder, design, seed, beam, batch, penalty):
    model = random_model(design, encoder, seed, length_penalty=penalty)
    assert_as_oracle(
        list(ReferenceCaptioner(model, beam).caption_many(IMAGES[:batch])), model, IMAGES[:batch], beam
    )


@pytest.fixture(scope="module", params=[("edge", 0.0), ("bilstm", 0.7)], ids=str)
def random_bundle(request, encoder, tmp_path_factory):
    design, penalty = request.param
    for seed in range(50):  # the first model whose captions end at several lengths, so that rows are dropped
        model = random_model(design, encoder, seed, length_penalty=penalty)
        if len({len(caption.words) for caption in ReferenceCaptioner(model).caption_many(IMAGES)}) > 2:
            return model, exported(model, tmp_path_factory.mktemp(design))
    raise AssertionError("no random model has captions of several lengths")


@given(st.integers(1, 20), st.integers(1, 17), st.integers(1, 9))
@settings(max_examples=12)
def test_the_search_in_the_graph_equals_the_oracle(random_bundle, beam, batch, count):
    model, bundle = random_bundle
    captions = list(Captioner(bundle, "cpu", beam=beam).caption_many(IMAGES[:count], batch))
    assert_as_oracle(captions, model, IMAGES[:count], beam)


@pytest.mark.parametrize("batch", [2, 3, 17, 257])
def test_a_caption_does_not_depend_on_its_neighbours(random_bundle, bundle, batch):
    for captioner in (Captioner(random_bundle[1], "cpu"), Captioner(bundle, "cpu", "int8")):
        alone = [captioner.caption(image) for image in IMAGES]
        order = np.random.default_rng(batch).integers(0, len(IMAGES), batch + 5)
        together = list(captioner.caption_many([IMAGES[index] for index in order], batch))
        assert [caption.text for caption in together] == [alone[index].text for index in order]
        assert [caption.score for caption in together] == pytest.approx(
            [alone[i].score for i in order], abs=1e-3
        )
