import errno
import logging
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from PIL import Image

from export.bundling import export_bundle
from runtime import Captioner, EdgecapError
from runtime.vocabulary import Vocabulary
from tests.pictures import SIZE, picture, write_dataset, write_encoder
from train import checkpoint as checkpoints
from train.__main__ import main
from train.checkpoint import load_checkpoint, read_tensors, save_checkpoint
from train.datasets import identities, load_dataset, load_photos
from train.datasets.sources import mix
from train.inputs.embeddings import bert_table, glove_table
from train.loop.stages import StageRun
from train.loop.trainer import Trainer
from train.models import encoders
from train.models.encoders import Encoder, EncoderConfig
from train.models.reference import ReferenceCaptioner
from train.training import Source, Training, train

pytestmark = pytest.mark.usefixtures("small_designs")


def fit(data, out, model="edge", **changes):
    options = {key: changes.pop(key) for key in ("recipe", "init", "glove") if key in changes}
    return train(
        load_dataset(data), Training(model, out=out, changes={"epochs": 2, "batch": 16, **changes}, **options)
    )


def weights(folder):
    return read_tensors(folder / "model.safetensors")[0]


class Killed(BaseException):
    pass


@pytest.mark.parametrize("write", [1, 2, 3, 4, 6, 9, 12])
def test_a_run_killed_at_any_write_resumes_to_the_same_model(
    shapes, tmp_path, monkeypatch, once, run_of, write
):
    monkeypatch.setattr("train.loop.fit.SAVE_EVERY", 0)
    monkeypatch.setattr("train.loop.fit.LOOK_EVERY", 3)
    options = {"self_critical": 2, "encoder_rate": 1e-4, "teacher": str(run_of("showtell"))}
    whole = once("uninterrupted", lambda out: fit(shapes, out, **options))
    real, calls = checkpoints.write_tensors, iter(range(1, 99))

    def dying(*arguments):
        if next(calls) == write:
            raise Killed
        real(*arguments)

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(checkpoints, "write_tensors", dying)
        fit(shapes, tmp_path, **options)
    if write > 3:
        load_checkpoint(tmp_path)
    fit(shapes, tmp_path, **options)
    torch.testing.assert_close(weights(tmp_path), weights(whole))
    assert not (tmp_path / "resume.safetensors").exists()


def test_a_run_with_other_options_or_data_is_refused_and_the_difference_named(shapes, tmp_path):
    fit(shapes, tmp_path / "run")
    before = (tmp_path / "run/model.safetensors").read_bytes()
    with pytest.raises(EdgecapError, match=r"differs in batch \(16, now 8\)"):
        fit(shapes, tmp_path / "run", batch=8)
    with pytest.raises(EdgecapError, match="differs in the data"):
        fit(write_dataset(tmp_path / "other", 30), tmp_path / "run")
    assert fit(shapes, tmp_path / "run").training["validation"]
    assert (tmp_path / "run/model.safetensors").read_bytes() == before


def test_a_corrupt_image_is_skipped_and_counted(shapes, tmp_path, caplog):
    dataset = load_dataset(shutil.copytree(shapes, tmp_path / "data"))
    dataset.train[0].path.write_bytes(b"spoilt")
    with caplog.at_level(logging.WARNING, "edgecap"):
        result = train(dataset, Training("merge", out=tmp_path / "run", changes={"epochs": 1}))
    assert "Skipped 1 unreadable" in caplog.text and result.training["validation"]


@pytest.mark.parametrize("fault", ["nan", "full disk"])
def test_a_nan_loss_or_a_full_disk_stops_with_the_cause_and_the_best_checkpoint_survives(
    shapes, tmp_path, monkeypatch, fault
):
    real = StageRun.batches

    def no_room(path, content):
        path.touch()
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))

    def failing(stage, number, *arguments):
        if number and fault == "nan":
            stage.trainer.model.decoders[0].output.bias.data[0] = torch.nan
        elif number:
            monkeypatch.setattr(Path, "write_bytes", no_room)
        return real(stage, number, *arguments)

    monkeypatch.setattr(StageRun, "batches", failing)
    result = CliRunner().invoke(
        main, ["--model", "edge", "--data", str(shapes), "--out", str(tmp_path), "--epochs", "3"]
    )
    assert result.exit_code == 1
    assert ("stopped being a number" if fault == "nan" else "No space left") in result.stderr.splitlines()[-1]
    assert len(load_checkpoint(tmp_path).training["history"]) == 1
    assert all(weight.isfinite().all() for weight in weights(tmp_path).values())
    assert not list(tmp_path.glob(".*.partial"))


def test_the_published_recipe_stops_at_the_first_worse_validation_loss_and_keeps_the_best(
    shapes, tmp_path, monkeypatch
):
    losses = iter([3.0, 2.0, 2.5, 1.0])
    monkeypatch.setattr("train.evaluation.scored_split.ScoredSplit.loss", lambda *_: next(losses))
    result = fit(shapes, tmp_path, "showtell", recipe="published", epochs=100)
    assert [entry["kept"] for entry in result.training["history"]] == [True, True, False]
    assert result.model.config.length_penalty == 0


def test_fine_tuning_on_few_photos_drops_a_length_penalty_that_favours_long_captions(
    shapes, run_of, tmp_path
):
    source = load_checkpoint(run_of("edge"))
    source.model.config = replace(source.model.config, length_penalty=1.0)
    (tmp_path / "source").mkdir()
    save_checkpoint(tmp_path / "source/model.safetensors", source.model, source.training)
    assert fit(shapes, tmp_path / "run", init=str(tmp_path / "source")).model.config.length_penalty == 0


def test_fine_tuning_learns_the_users_words_and_keeps_what_it_knew(run_of, tmp_path):
    for index in range(0, 96, 8):  # red balls in the dark, and nothing else
        Image.fromarray(picture(index)[0]).save(tmp_path / f"{index}.png")
        (tmp_path / f"{index}.txt").write_text("A ripe tomato in the dark." if index else "A zeppelin.")
    source = load_checkpoint(run_of("edge")).model
    arguments = ["--init", str(run_of("edge")), "--data", str(tmp_path), "--out"]

    def tuned(out, *options):
        assert CliRunner().invoke(main, [*arguments, str(tmp_path / out), *options]).exit_code == 0
        model = load_checkpoint(tmp_path / out).model
        return model, [ReferenceCaptioner(model).caption(picture(index)[0]).text for index in (1000, 1005)]

    model, said = tuned("run")
    assert model.vocabulary.words == (*source.vocabulary.words, "ripe", "tomato", "zeppelin")
    assert "tomato" in said[0] and said[1] == "a blue ball"
    old = [picture(index)[0] for index in range(1001, 1008)]
    before, after = (list(ReferenceCaptioner(one).caption_many(old)) for one in (source, model))
    assert [caption.text for caption in after] == [caption.text for caption in before]
    assert [c.confidence for c in after] == pytest.approx([c.confidence for c in before], abs=0.15)
    assert tuned("barely", "--epochs", "1")[1] == ["a red ball in the dark", "a blue ball"]
    refused = CliRunner().invoke(main, [*arguments, str(run_of("edge"))])
    assert "would be written over" in refused.stderr and "delete" not in refused.stderr


def test_photos_without_captions_are_learnt_from_the_teacher_alone(run_of, tmp_path):
    for index in range(200, 264):
        Image.fromarray(picture(index)[0]).save(tmp_path / f"{index}.png")
    arguments = ["--model", "edge", "--data", tmp_path, "--out", tmp_path / "run", "--recipe", "general"]
    refused = CliRunner().invoke(main, list(map(str, arguments)))
    assert refused.exit_code == 1 and "caption" in refused.stderr
    options = ["--teacher", run_of("edge"), "--epochs", 20, "--batch", 8]
    result = CliRunner().invoke(main, list(map(str, arguments + options)), catch_exceptions=False)
    assert (
        "Agreement with model-labelled captions (edge)" in result.stdout
        and "Validation at" not in result.stdout
    )
    captions = ReferenceCaptioner(load_checkpoint(tmp_path / "run").model).caption_many(
        picture(index)[0] for index in range(1000, 1008)
    )
    assert sum(caption.text == picture(1000 + n)[1] for n, caption in enumerate(captions)) >= 7


def test_stages_show_each_source_as_often_as_its_weight_and_share_say(shapes, run_of, tmp_path, monkeypatch):
    for index in range(300, 340):
        Image.fromarray(picture(index)[0]).save(tmp_path / f"{index}.png")
    real, shown = Trainer.update, {"cross-entropy": [], "self-critical": []}

    def update(trainer, batch, done):
        shown[trainer.stage.objective] += batch.images.tolist()
        return real(trainer, batch, done)

    monkeypatch.setattr(Trainer, "update", update)
    monkeypatch.setattr("train.loop.plan.FEW_IMAGES", 0)
    sources = [Source(load_dataset(shapes), 2), Source(load_photos(tmp_path), 0.5)]
    changes = {"epochs": 2, "self_critical": 1, "teacher": str(run_of("edge"))}
    result = train(sources, Training("edge", "general", tmp_path / "run", changes=changes))
    people, bare = (source["photos"] for source in result.training["sources"])
    words, reward = (np.bincount(images, minlength=people + bare) for images in shown.values())
    assert set(words[:people]) == {4} and words[people:].min() == 1 and words[people:].sum() <= bare + 1
    assert set(reward[:people]) == {2} and 0 < reward[people:].sum() < bare / 4
    assert [source["captions"] for source in result.training["sources"]] == ["people", "taught"]
    first = load_dataset(shapes)
    assert all(map(result.has_seen, identities(first.train))) and not any(
        map(result.has_seen, identities(first.val))
    )


def test_a_photo_that_one_source_holds_out_is_trained_on_in_no_other(shapes, tmp_path):
    first = load_dataset(shapes)
    copies = [replace(e, path=Path(shutil.copy(e.path, tmp_path)), teacher="vlm") for e in first.split("all")]
    mixture = mix([Source(first), Source(replace(first, train=tuple(copies), val=(), test=()))])
    assert not set(identities(mixture.train)) & set(identities(first.val + first.test + mixture.held_out))
    assert [part.kind for part in mixture.parts] == ["people", "labelled"] and len(mixture.parts[1].rows) > 40


def test_two_processes_under_torchrun_train_one_model(shapes, encoder, tmp_path):
    script = tmp_path / "both.py"
    script.write_text(f"""
import os, pytest, torch
from tests.pictures import shrink_designs
from train.__main__ import main
from train.loop.trainer import Trainer
shrink_designs(pytest.MonkeyPatch(), {str(encoder)!r})
real, seen = Trainer.update, []
def update(trainer, batch, done):
    figure = real(trainer, batch, done)
    seen.extend(batch.images.tolist() * (trainer.stage.objective == "self-critical"))
    torch.save((seen, [p.detach() for p in trainer.optimisers.parameters]), os.environ["RANK"] + ".pt")
    return figure
Trainer.update = update
main()
""")
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    local = ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    options = [
        "--model",
        "edge",
        "--data",
        shapes,
        "--epochs",
        "2",
        "--batch",
        "8",
        "--limit",
        "48",
        "--self-critical",
        "1",
    ]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(
        [*launch, *local, script, *options],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    (first_images, first), (second_images, second) = (torch.load(tmp_path / f"{rank}.pt") for rank in (0, 1))
    assert sorted(first_images + second_images) == list(range(48))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert done.stdout.count("Validation at beam 3") == 1
    assert len(load_checkpoint(tmp_path / "runs/edge").training["history"]) == 3


def test_a_checkpoint_refuses_an_encoder_with_other_weights(tmp_path):
    config = EncoderConfig(str(write_encoder(tmp_path)), SIZE, 1).pinned()
    write_encoder(tmp_path, seed=1)
    with pytest.raises(EdgecapError, match="not the encoder that this model was trained on"):
        Encoder(config)


def test_without_the_hub_the_cached_encoder_is_used_or_the_files_to_copy_are_named(
    encoder, tmp_path, monkeypatch
):
    def unreachable(*_):
        raise ConnectionError

    monkeypatch.setattr(encoders, "hf_hub_download", unreachable)
    monkeypatch.setattr("huggingface_hub.constants.HF_HOME", str(tmp_path))
    with pytest.raises(EdgecapError, match=r"copy config\.json and model\.safetensors") as raised:
        encoders.weights_folder("timm/absent")
    copied = shutil.copytree(encoder, str(raised.value).split(" to ")[-1])
    assert encoders.weights_folder("timm/absent") == Path(copied)
    monkeypatch.setattr(encoders, "try_to_load_from_cache", lambda _, file: str(encoder / file))
    assert encoders.weights_folder("timm/cached") == encoder


@pytest.mark.parametrize("eight_bit", [False, True])
def test_a_compact_checkpoint_says_the_same_and_damage_is_named(run_of, tmp_path, eight_bit):
    source, path = load_checkpoint(run_of("edge")), tmp_path / "model.safetensors"
    save_checkpoint(path, source.model, source.training, half=True, eight_bit=eight_bit)
    restored = load_checkpoint(tmp_path).model.state_dict()
    torch.testing.assert_close(restored, source.model.state_dict(), rtol=1e-3, atol=0.02)
    assert ReferenceCaptioner(load_checkpoint(tmp_path).model).caption(picture(0)[0]).text == picture(0)[1]
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(EdgecapError, match="is damaged"):
        load_checkpoint(tmp_path)


def test_glove_vectors_are_read_as_saved_and_stay_frozen(shapes, tmp_path):
    glove = tmp_path / "glove.txt"
    with pytest.raises(EdgecapError, match="--glove"):
        fit(shapes, tmp_path / "run", "merge", recipe="published")
    glove.write_bytes("\ufeffball 1 2 3\r\n\r\nzebra 0 0 1\r\nred -1 0.5 2e0 \r\n".encode())
    model = fit(shapes, tmp_path / "run", "merge", recipe="published", glove=glove).model
    rows = [model.vocabulary.ids[word] for word in ("ball", "red")]
    assert model.decoders[0].embed.weight[rows].tolist() == [[1, 2, 3], [-1, 0.5, 2]]
    glove.write_text("ball 1 2 3\nred 1 2\n")
    with pytest.raises(EdgecapError, match="line 2 is not a word and 3 numbers"):
        glove_table(glove, model.vocabulary)


def test_berts_vector_for_a_word_does_not_depend_on_the_other_words(tmp_path):
    transformers = pytest.importorskip("transformers")
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "dog", "cat", "##s"]
    config = transformers.BertConfig(
        vocab_size=8, hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8
    )
    transformers.BertModel(config).save_pretrained(tmp_path)
    transformers.BertTokenizer(vocab={piece: index for index, piece in enumerate(pieces)}).save_pretrained(
        tmp_path
    )
    short, long = (
        bert_table(Vocabulary(("_", "dog", "cat", *more)), str(tmp_path)) for more in ((), ("catss",))
    )
    torch.testing.assert_close(short[1] - short[2], long[1] - long[2])
    assert (short[1] - short[2]).abs().max() > 0.1


def test_merge_goes_from_vizwiz_to_an_engine(data, tmp_path):
    trained = fit(data / "vizwiz", tmp_path / "run", "merge", epochs=10)
    photos = sorted((data / "vizwiz/val").iterdir())[:5]
    engine = Captioner(export_bundle(trained, tmp_path / "bundle", precisions=["fp32"]).path, "cpu")
    expected = [caption.text for caption in ReferenceCaptioner(trained.model).caption_many(photos)]
    assert [caption.text for caption in engine.caption_many(photos)] == expected
    assert "severe" not in trained.model.vocabulary.words  # of the precanned caption
