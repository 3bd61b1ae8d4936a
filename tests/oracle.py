"""Beam search written plainly, one hypothesis at a time. The real search is held to this."""

import torch


@torch.no_grad()
def oracle(model, features, beam):
    """The words, score and `cut_off` for one image's features, `[1, regions, channels]`."""
    words, results = model.vocabulary.words, []
    for decoder, reverse in zip(model.decoders, model.reversed, strict=True):
        memory, state = decoder.start(features)
        beams = [(0.0, [model.vocabulary.start], state)]
        for _ in range(model.config.max_steps):
            offers = []
            for score, tokens, state in beams:
                if tokens[-1] == 0:
                    offers.append((score, tokens, state))
                    continue
                step = decoder.step(torch.tensor([[tokens[-1]]]), memory, state)
                first = 1 if len(tokens) == 1 else 0  # no caption is empty
                log_probabilities = (
                    decoder.head(step.hidden)[0, 0, first : len(words)].log_softmax(0).tolist()
                )
                offers += [
                    (score + log_probability, [*tokens, token], step.state)
                    for token, log_probability in enumerate(log_probabilities, first)
                ]
            beams = sorted(offers, key=lambda offer: -offer[0])[:beam]
        for score, (_, *tokens), _ in beams:
            said = [words[token] for token in tokens if token]
            rank = (tokens[-1] == 0, score / len(tokens) ** model.config.length_penalty)
            results.append((rank, tuple(said[::-1] if reverse else said), score))
    (ended, _), said, score = max(results)
    return said, score, not ended


def assert_as_oracle(captions, model, images, beam):
    assert len(captions) == len(images)
    for caption, image in zip(captions, images, strict=True):
        said, score, cut_off = oracle(model, model.encoder(torch.from_numpy(image[None])), beam)
        assert (caption.words, caption.cut_off) == (said, cut_off)
        assert abs(caption.score - score) < 1e-3
