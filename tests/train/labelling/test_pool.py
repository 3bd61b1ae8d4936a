import json
import lzma
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.nn import functional

from runtime.errors import EdgecapError, ImageError
from tests.pictures import SIZE, picture, write_siglip
from train.datasets.sentences import read_groups
from train.inputs import sentence_embeddings
from train.labelling import pool
from train.models.encoders import Encoder, EncoderConfig


@pytest.fixture
def tower(once, monkeypatch, tmp_path):
    """A text tower that puts each shape's caption where the image tower puts that shape."""
    config = EncoderConfig(str(once("siglip", write_siglip)), SIZE, 2)
    monkeypatch.setattr(pool, "EDGE_LARGE", replace(pool.EDGE_LARGE, encoder=config))
    monkeypatch.setenv("EDGECAP_CACHE", str(tmp_path / "cache"))
    encoder, read = Encoder(config.pinned()), []
    places = {text: encoder(torch.from_numpy(pixels)[None])[0, -1] for pixels, text in map(picture, range(8))}

    def embed(texts):
        read.extend(texts)
        return functional.normalize(torch.stack([places[text] for text in texts]))

    monkeypatch.setattr(sentence_embeddings, "_TextTower", lambda name: embed)
    return read


def test_each_photo_gets_its_nearest_sentence_first_and_sentences_are_embedded_once(
    tower, tmp_path, monkeypatch
):
    monkeypatch.setattr(pool, "CENTRALITY", 0.0)
    texts = [picture(index)[1] for index in range(8)]
    (tmp_path / "a.txt").write_bytes(("\ufeff" + "\r\n\r\n".join(texts[:4])).encode())
    records = "".join(json.dumps({"captions": [text]}) + "\n" for text in texts[4:])
    (tmp_path / "b.jsonl.xz").write_bytes(lzma.compress(records.encode()))
    for index in (1, 6):
        Image.fromarray(picture(index)[0]).save(tmp_path / f"{index}.png")
    for _ in range(2):
        teacher = pool.Pool([tmp_path / "a.txt", tmp_path / "b.jsonl.xz"])
        found = teacher.captions([tmp_path / "1.png", tmp_path / "6.png"])
        assert [captions[0] for captions in found] == [texts[1], texts[6]]
    assert teacher.name == "pool:a+b" and sorted(tower) == sorted(texts)
    with pytest.raises(ImageError, match="not an image"):
        teacher.captions([tmp_path / "1.png", tmp_path / "a.txt"])


def test_sentences_that_the_tower_did_not_read_are_placed_by_their_words(monkeypatch, tmp_path):
    monkeypatch.setenv("EDGECAP_CACHE", str(tmp_path))
    torch.manual_seed(0)
    vectors = torch.randn(30, 16)
    texts = [" ".join(f"w{word}" for word in torch.randperm(30)[:3].tolist()) for _ in range(1500)]

    def embed(texts):
        return functional.normalize(torch.stack([sum(vectors[int(w[1:])] for w in t.split()) for t in texts]))

    monkeypatch.setattr(sentence_embeddings, "_TextTower", lambda name: embed)
    for name, value in {"SMALL": 10, "SAMPLE": 700, "WIDTH": 64, "EPOCHS": 30}.items():
        monkeypatch.setattr(sentence_embeddings, name, value)
    cosines = (sentence_embeddings.embed_pool("tower", 16, [texts]).float() * embed(texts)).sum(1)
    assert cosines.min() > 0.8 and (cosines < 0.99).any()


@given(
    st.lists(st.lists(st.text('ab é\t"{', min_size=1).filter(str.strip), min_size=1, max_size=5), min_size=1)
)
def test_groups_are_read_as_written(tmp_path, groups):
    (tmp_path / "pool.jsonl").write_text("\n".join(json.dumps({"captions": group}) for group in groups))
    assert read_groups(tmp_path / "pool.jsonl") == [
        [" ".join(text.split()) for text in group] for group in groups
    ]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.jsonl", b'{"captions": ["a"]}\n{"captions": "a dog"}', "line 2"),
        ("A.JSONL", b'{"captions": ["a"]}\na dog', "line 2"),
        ("a.csv", b"image,caption\na.jpg,a dog", "not a file of sentences"),
        ("a.txt", b"caf\xe9", "not UTF-8"),
        ("a.txt", b"\n \n", "no sentences"),
        ("a.jsonl.xz", lzma.compress(b'{"captions": ["a"]}')[:-9], "cut short"),
    ],
)
def test_a_bad_pool_is_refused_with_its_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(EdgecapError, match=cause):
        pool.Pool([tmp_path / name])
