import numpy as np
import pytest
import torch
from torch.nn import functional

from runtime.vocabulary import Vocabulary
from tests.pictures import random_model
from train.datasets import Example
from train.inputs.batches import IGNORED, Corpus
from train.inputs.words import build_vocabulary
from train.loop.gradients import pooled_gradients
from train.loop.recipe import Recipe
from train.models import DESIGNS
from train.models.contract import forced
from train.models.layers import Dropout
from train.objectives.cross_entropy import cross_entropy
from train.objectives.self_critical import Reward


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
    (batch,) = Corpus(
        examples(("a rare dog", "dog")), np.ones(1, bool), vocabulary, Recipe(delete_rare=delete)
    ).batches(0)
    inputs, wanted, _ = batch.tensors(vocabulary.start, False, "cpu")
    assert (inputs[:, 0, 0].tolist(), wanted[:, 0, 0].tolist()) == (
        [vocabulary.start, *targets[:-1]],
        targets,
    )
    assert wanted[:3, 0, 1].tolist() == [2, 0, IGNORED]
    assert batch.tensors(vocabulary.start, True, "cpu")[1][:, 0, 0].tolist() == [*targets[-2::-1], 0]


def test_the_consensus_loss_favours_the_caption_that_the_others_agree_with():
    written = examples(
        ("a red ball", "the red ball", "sunset mood"), ("one green cube",), ("blue sky", "blue sea")
    )
    vocabulary = build_vocabulary(written, Recipe(min_count=1))
    weights = Corpus(written, np.ones(3, bool), vocabulary, Recipe(loss="consensus")).weights
    assert weights[0][0] > 1 > weights[0][2] and weights[1] == [1]
    assert np.mean(weights[0] + weights[2]) == pytest.approx(1)


def test_the_reward_is_nothing_for_a_caption_that_dangles_or_never_stops():
    a, dog, ball, with_, cat = 1, 2, 3, 4, 5
    reward = Reward([[[a, dog, with_, a, ball], [a, dog]], [[a, cat]]], words=8)
    tokens = np.array([[a, dog, with_, a, ball, 0], [a, dog, with_, a, 0, 0], [a, dog, with_, a, ball, dog]])
    whole, dangling, endless = reward(np.zeros(3, int), tokens, np.array([6, 5, 6]))
    assert whole > 1 and dangling == endless == 0
