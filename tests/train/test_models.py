import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from runtime.vocabulary import Vocabulary
from tests.pictures import picture, random_model
from train.datasets import Example
from train.inputs.batches import TokenisedCaptions
from train.inputs.words import build_vocabulary
from train.loop.gradients import pooled_gradients
from train.loop.recipe import Recipe, Stage
from train.models import DESIGNS
from train.models.contract import forced
from train.models.layers import Dropout
from train.models.reference import ReferenceCaptioner
from train.objectives.cross_entropy import cross_entropy


def inputs_for(model):
    torch.manual_seed(1)
    return torch.randn(2, model.encoder.regions, model.encoder.channels), torch.randint(1, 12, (6, 2, 3))


@pytest.mark.parametrize("design", DESIGNS)
def test_a_later_word_cannot_change_an_earlier_logit(design, encoder):
    model = random_model(design, encoder)
    features, words = inputs_for(model)
    changed = words.clone()
    changed[3] = 0
    for decoder in model.decoders:
        before, after = (decoder.head(forced(decoder, features, tokens)) for tokens in (words, changed))
        assert torch.equal(before[:3], after[:3])
        assert not torch.allclose(before[3], after[3])


@pytest.mark.parametrize("design", DESIGNS)
def test_pooled_gradients_are_autograds(design, encoder):
    model = random_model(design, encoder, sharpness=1.0)
    (features, words), decoder = inputs_for(model), model.decoders[0]
    expected = torch.autograd.grad(
        decoder.head(forced(decoder, features, words)).square().mean(), decoder.parameters()
    )
    with pooled_gradients(decoder, torch.float32):
        decoder.head(forced(decoder, features, words)).square().mean().backward()
    torch.testing.assert_close([parameter.grad for parameter in decoder.parameters()], list(expected))


@pytest.mark.parametrize("kind", ["plain", "smoothed", "soft"])
def test_the_fused_loss_has_torchs_value_and_gradient(kind):
    torch.manual_seed(0)
    logits, targets, weights = torch.randn(9, 7, requires_grad=True), torch.randint(7, (9,)), torch.randn(9)
    smoothing, soft = 0.1 * (kind == "smoothed"), torch.randn(9, 7).softmax(1) if kind == "soft" else None
    wanted = targets if soft is None else (functional.one_hot(targets, 7) + soft) / 2
    theirs = functional.cross_entropy(logits, wanted, reduction="none", label_smoothing=smoothing) @ weights
    ours = cross_entropy(logits, targets, weights, smoothing, soft)
    torch.testing.assert_close(ours, functional.cross_entropy(logits, targets, reduction="none") @ weights)
    torch.testing.assert_close(torch.autograd.grad(ours, logits), torch.autograd.grad(theirs, logits))


def test_dropout_drops_its_share_and_keeps_the_mean():
    torch.manual_seed(0)
    dropped = Dropout(0.3)(torch.ones(300, 333))
    assert ((dropped == 0).float().mean().item(), dropped.mean().item()) == pytest.approx((0.3, 1), abs=0.01)


def examples(*captions):
    return [Example(index, None, texts) for index, texts in enumerate(captions)]


def test_words_follow_the_stop_word_by_falling_frequency_in_any_alphabet():
    written = examples(("A dog, a DOG; a (cat) _ <unk>.", "Größe собака कुत्ता"))
    assert build_vocabulary(written, Recipe(min_count=2)).words == ("_", "a", "dog")
    assert set(build_vocabulary(written, Recipe(min_count=1)).words[3:]) == {"cat", "größe", "собака", "कुत्ता"}


@pytest.mark.parametrize(("delete", "targets"), [(True, [1, 2, 0]), (False, [1, 3, 2, 0])])
def test_each_step_predicts_the_next_word_and_the_stop_word_is_a_real_target(delete, targets):
    vocabulary = Vocabulary(("_", "a", "dog"))
    corpus = TokenisedCaptions(examples(("a rare dog", "dog")), vocabulary, Recipe(delete_rare=delete))
    (rows,) = corpus.batches(np.arange(1), Stage(), 0)
    forward, backward = (corpus.targets(rows.captions, reverse) for reverse in (False, True))
    assert forward.inputs[:, 0, 0].tolist() == [vocabulary.start, *targets[:-1]]
    assert forward.words[forward.used % 2 == 0].tolist() == targets
    assert forward.words[forward.used % 2 == 1].tolist() == [2, 0]
    assert backward.words[backward.used % 2 == 0].tolist() == [*targets[-2::-1], 0]


def test_the_consensus_loss_favours_the_caption_that_the_others_agree_with():
    written = examples(
        ("a red ball", "the red ball", "sunset mood"), ("one green cube",), ("blue sky", "blue sea")
    )
    vocabulary = build_vocabulary(written, Recipe(min_count=1))
    weights = TokenisedCaptions(written, vocabulary, Recipe(loss="consensus")).weights
    assert weights[0] > 1 > weights[2] and weights[3] == 1
    assert np.mean(np.delete(weights, 3)) == pytest.approx(1)


@given(
    st.lists(st.integers(1, 12), min_size=1, max_size=30), st.integers(1, 5), st.none() | st.integers(1, 6)
)
def test_an_epoch_has_each_images_captions_once_up_to_the_stages_limit(counts, per_row, most):
    corpus = TokenisedCaptions(
        examples(*(("a",) * count for count in counts)), Vocabulary(("_", "a")), Recipe()
    )
    batches = corpus.batches(
        np.arange(len(counts)), Stage(batch=4, captions_per_row=per_row, captions=most), 0
    )
    seen = [
        (image, caption)
        for rows in batches
        for image, row in zip(*rows, strict=True)
        for caption in row[row >= 0]
    ]
    owners = np.repeat(np.arange(len(counts)), counts)
    assert len(set(seen)) == len(seen) and all(owners[caption] == image for image, caption in seen)
    assert np.bincount([image for image, _ in seen]).tolist() == [
        min(count, most or count) for count in counts
    ]


def test_no_search_stops_after_a_dangling_word(encoder):
    written = examples(("a dog and a cat", "cat with a dog", "a light on"))
    vocabulary = build_vocabulary(written, Recipe(min_count=1, whole_endings=True))
    assert {vocabulary.words[token] for token in vocabulary.dangling} == {"a", "and", "with"}
    model = random_model("edge", encoder, 1, words=len(vocabulary.words), sharpness=1.0)
    model.decoders[0].output.bias.data[[0, *vocabulary.dangling]] += 3

    def endings(dangling):
        model.vocabulary = Vocabulary(vocabulary.words, dangling)
        captions = ReferenceCaptioner(model).caption_many(picture(index)[0] for index in range(8))
        return {caption.words[-1] for caption in captions if not caption.cut_off}

    assert endings(frozenset()) & {"a", "and", "with"}
    assert not endings(vocabulary.dangling) & {"a", "and", "with"}
