import json
import zlib
from dataclasses import replace

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from torch.nn import functional

from runtime import EdgecapError
from tests.pictures import KINDS, picture
from train.__main__ import main
from train.checkpoint import load_checkpoint
from train.datasets import identities, load_dataset
from train.datasets.sentences import load_sentences
from train.datasets.sources import Source, mix
from train.inputs import imagined, sentence_embeddings
from train.inputs.features import cached_features
from train.loop.plan import make_plan
from train.loop.stages import Material
from train.models.encoders import Encoder, EncoderConfig
from train.models.reference import ReferenceCaptioner
from train.training import Training, train

pytestmark = pytest.mark.usefixtures("small_designs", "tower")


@pytest.fixture
def tower(monkeypatch, tmp_path):
    """A text tower that adds up a vector for each colour and for "dark", and knows no other word."""

    def vector(word):
        return torch.randn(imagined.WIDTH, generator=torch.Generator().manual_seed(zlib.crc32(word.encode())))

    def embed(texts):
        known = {"red", "green", "blue", "yellow", "dark"}
        return functional.normalize(torch.stack([sum(map(vector, known & set(t.split()))) for t in texts]))

    monkeypatch.setenv("EDGECAP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(sentence_embeddings, "_TextTower", lambda name: embed)


def write_groups(path, groups):
    path.write_text("".join(json.dumps({"captions": group}) + "\n" for group in groups))
    return path


def orbs(path, copies=1):
    """Each kind of picture, in words that no photo's caption has."""
    texts = [f"one {colour} orb{' in dark places' * (ground == 'black')}" for colour, ground in KINDS]
    return write_groups(path, [[text] * 3 for text in texts] * copies)


def test_a_scene_that_no_photo_shows_is_imagined_nearer_to_its_real_features_than_its_lender_is(
    shapes, encoder, tmp_path, monkeypatch
):
    monkeypatch.setattr(imagined, "STRETCH", 1.0)
    data = load_dataset(shapes)
    wanted = [example for example in data.train if example.captions[0] == "a red ball in the dark"]
    data = replace(data, train=tuple(example for example in data.train if example not in wanted))
    sentences = load_sentences(write_groups(tmp_path / "s.jsonl", [["a red orb in dark places"] * 3]))
    mixture = mix([Source(data), Source(sentences)])
    network, row = Encoder(EncoderConfig(str(encoder), 64, 2).pinned()), np.array([mixture.photos])
    real = cached_features(network, [example.path for example in data.train])
    features = imagined.Pairing(mixture, row, 0).imagine(real)

    truth = cached_features(network, [example.path for example in wanted])[np.arange(len(wanted))].mean(
        (0, 1)
    )
    ours, lent = (found[0].mean(0) for found in (features.stored(row), real.stored(features.lenders[row])))
    assert (ours - truth).norm() < 0.7 * (lent - truth).norm()
    photos = np.arange(mixture.photos)
    assert torch.equal(features.stored(photos), real.stored(photos))


def test_sentences_teach_their_words_for_the_right_pictures(shapes, tmp_path):
    sentences = orbs(tmp_path / "orbs.jsonl", copies=20)
    arguments = ["--model", "edge", "--data", shapes, "--sentences", sentences, "--out", tmp_path / "run"]
    arguments += ["--weight", 0.1, "--weight", 1, "--epochs", 12, "--batch", 8, "--views", 1, "--dropout", 0]
    result = CliRunner().invoke(main, list(map(str, arguments)))
    assert result.exit_code == 0, result.output
    checkpoint = load_checkpoint(tmp_path / "run")
    captions = ReferenceCaptioner(checkpoint.model).caption_many(picture(800 + n)[0] for n in range(8))
    pairs = zip(captions, KINDS, strict=True)
    assert sum(caption.text.startswith(f"one {colour} orb") for caption, (colour, _) in pairs) >= 6
    assert len(checkpoint.photos) == len(set(identities(load_dataset(shapes).train)))


def test_groups_about_a_held_out_photo_or_too_small_are_left_out(shapes, tmp_path):
    data = load_dataset(shapes)
    data = replace(
        data,
        test=(replace(data.test[0], captions=("A blue kite.", "One blue kite", "Kites")), *data.test[1:]),
    )
    groups = [
        ["a blue kite", "One blue kite.", "blue sky"],
        ["a blue kite", "blue water", "a blue boat"],
        ["a red hat", "one red hat"],
    ]
    mixture = mix([Source(load_sentences(write_groups(tmp_path / "s.jsonl", groups))), Source(data)])
    assert [list(example.captions) for example in mixture.train[mixture.photos :]] == groups[1:2]


def test_a_group_with_the_only_caption_of_a_scored_photo_is_left_out_whoever_wrote_it(shapes, tmp_path):
    data = load_dataset(shapes)
    data = replace(
        data, val=(replace(data.val[0], captions=("A blue kite.",), teacher="a model"), *data.val[1:])
    )
    groups = [["a blue kite", "blue water", "a blue boat"], ["a red hat", "one red hat", "red hats"]]
    mixture = mix([Source(data), Source(load_sentences(write_groups(tmp_path / "s.jsonl", groups)))])
    assert [list(example.captions) for example in mixture.train[mixture.photos :]] == groups[1:]


def test_recipes_adapt_to_sentences(shapes, run_of, tmp_path, monkeypatch):
    sentences = load_sentences(orbs(tmp_path / "orbs.jsonl", copies=400))
    mixture = mix([Source(load_dataset(shapes)), Source(sentences)])
    options = Training("edge", out=tmp_path / "run")
    assert make_plan(options, mixture).recipe.stages[0].epochs == 8  # few photos, but many rows
    with pytest.raises(EdgecapError, match="needs 1000 photos"):
        make_plan(replace(options, recipe="further", init=str(run_of("edge"))), mixture)
    monkeypatch.setattr("train.loop.plan.FEW_IMAGES", 0)
    stages = make_plan(options, mixture).recipe.stages
    assert [(stage.objective, bool(stage.encoder_rate)) for stage in stages[:2]] == [
        ("cross-entropy", True),
        ("cross-entropy", False),
    ]
    for share in (0.05, 1):
        rows = mixture.draw({"people": share, "sentences": 0.5}, 0, 0)
        assert (rows >= mixture.photos).sum() == len(sentences.train) / 2


def test_the_shortlist_has_the_words_of_scenes_that_no_photo_shows(shapes, tmp_path, monkeypatch):
    for name, value in {"finish.ENOUGH": 1, "shortlist.COMMONEST": 1, "shortlist.MOST_MISSED": 1}.items():
        monkeypatch.setattr(f"train.finishing.{name}", value)
    data = load_dataset(shapes)
    data = replace(
        data, train=tuple(one for one in data.train if one.captions[0] != "a red ball in the dark")
    )
    unused = tuple(f"red w{n} w{n}" for n in range(30))  # so that a shortlist pays
    data = replace(data, train=(replace(data.train[0], captions=unused), *data.train[1:]))
    sentences = load_sentences(write_groups(tmp_path / "s.jsonl", [["dark red ember"] * 3] * 40))
    changes = {"epochs": 10, "batch": 8, "views": 1, "dropout": 0.0}
    result = train([Source(data), Source(sentences)], Training("edge", out=tmp_path / "run", changes=changes))
    assert result.model.vocabulary.ids["ember"] in result.training["shortlist"]


def test_sentences_that_cannot_be_used_are_refused_with_the_cause(shapes, tmp_path):
    (tmp_path / "lines.txt").write_text("a red hat\na blue hat\n")
    with pytest.raises(EdgecapError, match="txt has no group of 3 sentences"):
        mix([Source(load_dataset(shapes)), Source(load_sentences(tmp_path / "lines.txt"))])
    with pytest.raises(EdgecapError, match="sentences alone"):
        mix([Source(load_sentences(orbs(tmp_path / "orbs.jsonl")))])


def test_the_further_recipe_runs_whole_from_a_checkpoint_with_a_teacher(
    shapes, run_of, tmp_path, monkeypatch
):
    monkeypatch.setattr("train.loop.plan.FEW_IMAGES", 0)
    sources = [Source(load_dataset(shapes)), Source(load_sentences(orbs(tmp_path / "orbs.jsonl")))]
    options = Training("edge", "further", tmp_path / "run", changes={"teacher": str(run_of("showtell"))})
    with pytest.raises(EdgecapError, match="name it with --init"):
        train(sources, options)
    drawn, real = {}, Material.drawn

    def noting(material, stage, epoch):
        rows = real(material, stage, epoch)
        drawn[stage.objective, bool(stage.encoder_rate)] = (rows >= material.mixture.photos).any()
        return rows

    monkeypatch.setattr(Material, "drawn", noting)
    result = train(sources, replace(options, init=str(run_of("edge"))))
    assert drawn == {
        ("cross-entropy", True): False,
        ("cross-entropy", False): True,
        ("self-critical", False): True,
    }
    assert result.model.config.encoder.tuned and result.training["validation"]
