import torch

from export.bundling import export_bundle
from export.int8.shortlist import ShortlistStep
from export.verification import probe_pixels
from runtime import Captioner
from tests.pictures import COLOURS, SIZE, picture, random_model
from train.checkpoint import Checkpoint, load_checkpoint
from train.datasets import load_dataset
from train.evaluation.scored_split import ScoredSplit
from train.finishing.shortlist import find_shortlist
from train.inputs.features import cached_features
from train.models.search import SearchStep


def test_the_other_words_keep_their_share_of_the_probability(encoder):
    model = random_model("showtell", encoder, words=60, sharpness=2.0)
    decoder, words, hidden = model.decoders[0], [0, 3, 7, 20], torch.rand(600, 1, 24)
    token = torch.ones(100, 1, dtype=torch.int64)
    step = ShortlistStep(decoder, model.vocabulary, words, hidden[100:, 0])
    exact = SearchStep(decoder, model.vocabulary).log_probabilities(hidden[:100], token)[..., words]
    assert (exact.log_softmax(-1) - exact).mean() > 1  # what leaving them out would do
    assert (step.log_probabilities(hidden[:100], token) - exact).abs().mean() < 0.05
    assert step.log_probabilities(hidden[:1], 0 * token[:1]).flatten().tolist() == [0, *[-torch.inf] * 3]


def test_int8_alone_keeps_to_the_shortlist_and_to_what_the_probes_need(run_of, shapes, tmp_path):
    run = load_checkpoint(run_of("edge"))
    words = [index for index, word in enumerate(run.model.vocabulary.words) if word not in COLOURS]
    checkpoint = Checkpoint(run.path, run.model, run.training | {"shortlist": words})
    bundle = export_bundle(checkpoint, tmp_path / "out", load_dataset(shapes), ["fp32", "int8"])
    exact, short = (Captioner(bundle.path, "cpu", precision) for precision in ("fp32", "int8"))
    kept = {word for caption in exact.caption_many(list(probe_pixels(SIZE))) for word in caption.words}
    assert kept & set(COLOURS) and set(COLOURS) - kept
    for image, truth in map(picture, range(1000, 1008)):
        assert exact.caption(image).text == truth
        assert (short.caption(image).text == truth) == (truth.split()[1] in kept)


def test_a_shortlist_is_kept_only_if_it_covers_validation(run_of, shapes, monkeypatch):
    monkeypatch.setattr("train.finishing.shortlist.COMMONEST", 1)
    model, examples = load_checkpoint(run_of("edge")).model, load_dataset(shapes).split("all")
    red, others = (
        [example for example in examples if (example.captions[0] == "a red ball") == wanted]
        for wanted in (True, False)
    )
    seen = cached_features(model.encoder, [example.path for example in red[:5]])
    words = find_shortlist(model, seen.sample(99), ScoredSplit(model, red[5:]))
    assert {model.vocabulary.words[token] for token in words} == {"_", "a", "red", "ball"}
    assert find_shortlist(model, seen.sample(99), ScoredSplit(model, red[5:] + others[:1])) is None
