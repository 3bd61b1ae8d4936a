"""CIDEr-D (Vedantam et al. 2015): as a metric, as a training reward, and as agreement among references."""

from collections.abc import Sequence

import numpy as np

from train.metrics.ngrams import ORDERS, Counts, NgramIndex, Overlap, Sentences, pack, run_starts

SIGMA = 6.0


class Cider:
    def __init__(self, index: NgramIndex) -> None:
        self._index = index
        self._idf = [self._inverse_frequencies(counts) for counts in index.counts]
        self._norms = [
            self._weigh(order, counts, len(index.image))[1] for order, counts in enumerate(index.counts)
        ]

    def __call__(
        self, overlaps: list[Overlap], lengths: np.ndarray, images: np.ndarray, leave_own_out: bool = False
    ) -> np.ndarray:
        """Each candidate's score. With `leave_own_out`, candidate i is reference i and skips itself."""
        # pycocoevalcap measures length in bigrams, which differs from words only for an empty sentence.
        lengths = np.maximum(lengths, 1)
        total = np.zeros(len(lengths))
        for order, overlap in enumerate(overlaps):
            ours, theirs = overlap.counts, self._index.counts[order].select(overlap.reference_rows)
            idf, norms = self._weigh(order, ours, len(lengths))
            ours = ours.select(overlap.rows)
            candidate, reference = ours.sentence, theirs.sentence
            cosine = idf[overlap.rows] ** 2 * np.minimum(ours.count, theirs.count) * theirs.count
            cosine /= norms[candidate] * self._norms[order][reference]
            gap = lengths[candidate] - self._index.sentences.lengths[reference]
            cosine *= np.exp(gap**2 / (-2 * SIGMA**2))
            if leave_own_out:
                cosine[candidate == reference] = 0
            total += np.bincount(candidate, cosine, len(lengths))
        return 10 / ORDERS * total / np.maximum(self._index.sizes[images] - leave_own_out, 1)

    def _inverse_frequencies(self, counts: Counts) -> np.ndarray:
        """By n-gram id, with one more at the end for n-grams that no reference has."""
        gram = counts.gram
        documents = np.bincount(gram[run_starts(pack(gram, self._index.image[counts.sentence]))])
        return np.log(len(self._index.sizes) / np.append(documents, 1))

    def _weigh(self, order: int, counts: Counts, sentences: int) -> tuple[np.ndarray, np.ndarray]:
        """Each row's idf, and the norm of each sentence's tf-idf vector (1 where that is all zeros)."""
        idf = self._idf[order].take(counts.gram, mode="clip")
        norms = np.sqrt(np.bincount(counts.sentence, (counts.count * idf) ** 2, sentences))
        return idf, np.where(norms > 0, norms, 1)


class CiderReward:
    """CIDEr-D on word ids. `references` holds each image's captions and fixes the document frequencies."""

    def __init__(self, references: Sequence[Sequence[Sequence[int]]]) -> None:
        captions = Sentences.of([caption for image in references for caption in image])
        self._index = NgramIndex(captions, np.fromiter(map(len, references), np.int64))
        self._cider = Cider(self._index)

    def __call__(self, images: np.ndarray, tokens: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """The score of each `tokens[i, :lengths[i]]` against the references of image `images[i]`."""
        used = np.arange(tokens.shape[1]) < lengths[:, None]
        candidates = Sentences(tokens[used].astype(np.int64), used.sum(axis=1))
        return self._cider(self._index.overlaps(candidates, images), candidates.lengths, images)

    def consensus(self) -> list[np.ndarray]:
        """Per image, each caption's score against the others, scaled to mean 1. A lone caption gets 1."""
        index = self._index
        overlaps = index.overlaps(index.sentences, index.image)
        scores = self._cider(overlaps, index.sentences.lengths, index.image, leave_own_out=True)
        weights = np.ones(len(scores))
        if scores.any():
            compared = index.sizes[index.image] > 1
            weights[compared] = scores[compared] / scores[compared].mean()
        return np.split(weights, index.first[1:])
