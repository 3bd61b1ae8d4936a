"""Self-critical training (Rennie et al. 2017): sample captions, and favour those with a better reward."""

import numpy as np
import torch
from torch import Tensor, nn

from runtime.vocabulary import STOP
from train.inputs.batches import Batch
from train.inputs.words import ENDING, Captions
from train.metrics import CiderReward, is_ill_formed
from train.metrics.naming import ReferenceNames, names_in
from train.models.model import Model
from train.models.sampling import sample
from train.objectives.cross_entropy import cross_entropy

SAMPLES = 5  # per image; each one's baseline is the mean reward of the others
TEMPERATURE = 0.6  # samples stay near the captions that a search finds, and clear of label smoothing's noise


class Reward:
    """CIDEr-D, if the caption is well formed and stops after a word on which captions do stop; else nothing.

    CIDEr-D alone teaches captions to end in "with a". Counting the stop word as a word mends that too, but
    favours stock endings, and scored lower on validation. With `naming`, a caption also gains that much for naming
    what the references agree on, and gets nothing if it invents a person.
    """

    def __init__(self, captions: Captions, images: np.ndarray, reverse: bool, naming: float) -> None:
        self.captions, self.images, self.naming = captions, np.unique(images), naming
        self.order = slice(None, None, -1 if reverse else 1)
        references = [[ids[self.order] for ids in captions.of(image)] for image in self.images]
        self.cider = CiderReward(references)
        written = [ids for image in references for ids in image if ids]
        uses = np.bincount([token for ids in written for token in ids], minlength=len(captions.vocabulary))
        self.may_end = np.bincount([ids[-1] for ids in written], minlength=len(uses)) > ENDING * uses

    def __call__(self, images: np.ndarray, tokens: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """`lengths` count the stop word."""
        rows = np.arange(len(tokens))
        sound = (tokens[rows, lengths - 1] == STOP) & self.may_end[tokens[rows, (lengths - 2).clip(min=0)]]
        reward = self.cider(np.searchsorted(self.images, images), tokens, lengths - 1) * sound
        subjects = {
            image: ReferenceNames([self._words(ids) for ids in self.captions.of(image)])
            for image in (set(images.tolist()) if self.naming else ())
        }
        for row in np.flatnonzero(sound):
            words = self._words(tokens[row, : lengths[row] - 1][self.order].tolist())
            subject, names = subjects.get(images[row]), names_in(words)
            if is_ill_formed(" ".join(words)) or (subject and subject.invents_person(names)):
                reward[row] = 0
            elif subject:
                reward[row] += self.naming * subject.share_named(names)
        return reward

    def _words(self, ids: list[int]) -> list[str]:
        words = self.captions.vocabulary.words
        return [words[token] for token in ids if token < len(words)]


class SelfCritical(nn.Module):
    """`images` are those of `captions` that will be trained on."""

    def __init__(self, model: Model, captions: Captions, images: np.ndarray, naming: float = 0.0) -> None:
        super().__init__()
        self.rewards = [Reward(captions, images, reverse, naming) for reverse in model.reversed]

    def forward(self, model: Model, batch: Batch, features: Tensor) -> tuple[Tensor, Tensor]:
        """The loss to differentiate, and the samples' mean reward."""
        total, mean = features.new_zeros((), dtype=torch.float32), 0.0
        for decoder, reward_of in zip(model.decoders, self.rewards, strict=True):
            tokens, used, logits = sample(model, decoder, features, [TEMPERATURE] * SAMPLES)
            flat, lengths = tokens.flatten(1).T.cpu().numpy(), used.sum(0).flatten().cpu().numpy()
            reward = reward_of(np.repeat(batch.images.numpy(), SAMPLES), flat, lengths).reshape(-1, SAMPLES)
            advantage = (reward - reward.mean(1, keepdims=True)) * SAMPLES / (SAMPLES - 1)
            weights = torch.from_numpy(advantage).to(total).expand_as(used)[used] / len(logits)
            total = total + cross_entropy(logits, tokens[used], weights)
            mean += reward.mean() / len(self.rewards)
        return total, total.new_tensor(mean)
