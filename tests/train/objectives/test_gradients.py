"""Our losses and optimiser, against the values that torch's own give."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from runtime.vocabulary import Vocabulary
from tests.pictures import picture, random_model, write_encoder
from train.datasets import Example
from train.inputs.batches import Batch, TokenisedCaptions
from train.inputs.words import Captions, build_vocabulary
from train.loop.folding import foldable, folded
from train.loop.muon import Muon
from train.loop.recipe import Recipe
from train.models.contract import forced
from train.objectives import self_critical
from train.objectives.cross_entropy import cross_entropy
from train.objectives.distillation import TeacherWords
from train.objectives.self_critical import Reward, SelfCritical

PIXELS = torch.from_numpy(np.stack([picture(index)[0] for index in range(2)]))


def examples(*captions):
    return [Example(index, None, texts) for index, texts in enumerate(captions)]


def test_distillation_has_the_gradient_of_half_cross_entropy_and_half_kl_divergence():
    torch.manual_seed(0)
    logits, soft = torch.randn(6, 9, requires_grad=True), torch.randn(6, 9).softmax(1)
    targets = torch.arange(6)
    divergence = functional.kl_div(logits.log_softmax(1), soft, reduction="batchmean")
    expected = (functional.cross_entropy(logits, targets) + divergence) / 2
    found = cross_entropy(logits, targets, torch.full((6,), 1 / 6), soft=soft)
    torch.testing.assert_close(*(torch.autograd.grad(loss, logits) for loss in (found, expected)))


def test_a_teachers_probabilities_follow_words_and_not_ids(encoder):
    teacher, ours = random_model("edge", encoder, words=4), Vocabulary(("_", "w3", "new", "w1"))
    targets = TokenisedCaptions(examples(("w3 w1",)), ours, Recipe()).targets(np.array([[0]]), False)
    features, (decoder,) = teacher.encoder(PIXELS[:1]), teacher.decoders
    logits = decoder.head(forced(decoder, features, torch.tensor([5, 3, 1]).view(3, 1, 1)))[:, 0, 0]
    found = TeacherWords(teacher, ours).probabilities(features, targets, False)
    torch.testing.assert_close(found[:, [0, 1, 3, 4, 5]], logits[:, [0, 3, 1, 4, 5]].softmax(1))
    assert not found[:, 2].any()


@pytest.mark.parametrize("shape", [(24, 16), (16, 24), (24, 16, 1, 1)])
def test_muon_steps_along_the_gradients_polar_factor_as_torchs_does(shape):
    torch.manual_seed(0)
    ours, theirs = (torch.zeros(size, requires_grad=True) for size in (shape, shape[:2]))
    settings = {"weight_decay": 0.1, "momentum": 0.9, "ns_steps": 4, "adjust_lr_fn": "match_rms_adamw"}
    optimisers = Muon([ours], 0.01, 0.1), torch.optim.Muon([theirs], 0.01, **settings)
    for step in range(4):
        gradient = torch.randn(shape[:2])
        ours.grad, theirs.grad = gradient.clone().view(shape), gradient.clone()
        for optimiser in optimisers:
            optimiser.step()
        if not step:
            left, _, right = torch.linalg.svd(gradient, full_matrices=False)
            assert functional.cosine_similarity(-ours.flatten(), (left @ right).flatten(), 0) > 0.97
    assert (ours.flatten(1) - theirs).norm() < 0.05 * theirs.norm()


@pytest.mark.parametrize("architecture", ["test_resnet", "test_efficientnet"])
def test_folding_batch_norms_keeps_the_features_and_the_gradients(architecture, tmp_path):
    model = random_model("edge", write_encoder(tmp_path, architecture))
    model.tune_encoder()
    trained, pairs = (
        [p for p in model.encoder.parameters() if p.requires_grad and p.dim() > 1],
        foldable(model.encoder),
    )
    plain = model.encoder(PIXELS)
    with folded(pairs):
        fast = model.encoder(PIXELS)
    assert len(pairs) > 3
    results = [
        (features, torch.autograd.grad(features.square().mean(), trained)) for features in (fast, plain)
    ]
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-4)


def test_the_self_critical_gradient_favours_the_better_rewarded_samples(encoder, monkeypatch):
    model = random_model("edge", encoder, sharpness=1.0, words=4)
    (decoder,), features = model.decoders, model.encoder(PIXELS)
    objective = SelfCritical(
        model, Captions(examples(("w1",), ("w2",)), model.vocabulary, Recipe()), np.arange(2)
    )
    objective.rewards = [lambda images, tokens, lengths: 1.0 * (tokens[:, 0] == 1 + images)]
    monkeypatch.setattr(self_critical, "SAMPLES", 200)

    def first_word_probabilities():
        start = torch.full((1, 2, 1), model.vocabulary.start)
        return decoder.head(forced(decoder, features, start))[0, :, 0, 1:4].softmax(-1).diagonal()

    torch.manual_seed(0)
    loss, reward = objective(model, Batch(torch.arange(2), features, ()), features)
    parameters = list(decoder.parameters())
    descent, ascent = (
        torch.cat([part.flatten() for part in torch.autograd.grad(value, parameters)])
        for value in (-loss, first_word_probabilities().sum())
    )
    assert 0.1 < reward < 0.6 and functional.cosine_similarity(descent, ascent, 0) > 0.5


@pytest.mark.parametrize(
    ("caption", "plain", "naming"),
    [
        ("a dog with a ball _", "high", "higher"),
        ("a dog with a _", "none", "none"),
        ("a dog with a ball dog", "none", "none"),  # never stops
        ("a dog with a dog with a ball _", "none", "none"),
        ("a dog with a man _", "high", "none"),
    ],
)
def test_the_reward_is_nothing_for_a_broken_caption_or_an_invented_person(caption, plain, naming):
    written = examples(("a dog with a ball", "a dog"), ("a man",), ("one cat",))
    vocabulary = build_vocabulary(written, Recipe(min_count=1))
    tokens = np.array([[vocabulary.ids.get(word, 0) for word in caption.split()]])
    without, within = (
        Reward(Captions(written, vocabulary, Recipe()), np.arange(3), False, weight)(
            np.zeros(1, int), tokens, np.array([tokens.shape[1]])
        )[0]
        for weight in (0.0, 0.5)
    )
    assert without > 1 if plain == "high" else without == 0
    assert within == pytest.approx(without + 0.5 if naming == "higher" else 0)
