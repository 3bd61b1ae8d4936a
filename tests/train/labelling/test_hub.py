"""A tiny random model of SmolVLM's design, with transformers' `generate` as the outside value."""

import numpy as np
import pytest
import torch
import transformers
from click.testing import CliRunner
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers

from train.label import main
from train.labelling import hub
from train.labelling.smolvlm import ImageTower, attend
from train.models import accelerated

SIZE = 32
SPECIAL = ["<pad>", "<end_of_utterance>", "<image>", "<fake_token_around_image>", "<global-img>"]
WORDS = [*SPECIAL, ".", "In", "This", "User", *(f"w{index}" for index in range(15))]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    words = Tokenizer(models.WordLevel({word: index for index, word in enumerate(WORDS)}, "w0"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token=SPECIAL[0], eos_token=SPECIAL[1]
    )
    tokenizer.add_tokens(SPECIAL, special_tokens=True)
    processor = transformers.Idefics3Processor(
        transformers.Idefics3ImageProcessor(max_image_size={"longest_edge": SIZE}),
        tokenizer,
        image_seq_len=4,
        chat_template="User <image> {{ messages[0].content[1].text }} w1",
    )
    shape = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = transformers.Idefics3Config(
        vision_config={**shape, "image_size": SIZE, "patch_size": 8, "hidden_act": "gelu"},
        text_config={**shape, "model_type": "llama", "num_key_value_heads": 2, "vocab_size": len(WORDS)},
        image_token_id=2,
        pad_token_id=0,
        scale_factor=2,
    )
    torch.manual_seed(0)
    model = transformers.Idefics3ForConditionalGeneration(config)
    for name, parameter in model.named_parameters():
        torch.nn.init.normal_(parameter, float("norm" in name and "weight" in name), 0.2)
    model.generation_config.update(eos_token_id=1, pad_token_id=0)
    path = tmp_path_factory.mktemp("teacher")
    model.save_pretrained(path)
    processor.save_pretrained(path)
    return str(path)


@pytest.fixture
def noise(tmp_path):
    paths = [tmp_path / f"{index}.png" for index in range(20)]
    for index, path in enumerate(paths):
        Image.fromarray(np.random.default_rng(index).integers(0, 256, (SIZE, SIZE, 3), np.uint8)).save(path)
    return paths


def test_the_fast_path_says_what_generate_says(folder, noise):
    model, processor = hub.load_model(folder)
    model.float()
    expected = hub.Generating("tiny", model, processor, "w2 w3").captions(noise)
    assert len({len(str(answer).split()) for answer in expected}) > 3  # so rows finish at different steps
    fast = hub.FastSmolVlm("tiny", model, processor, "w2 w3", SIZE, lambda layer: layer)
    assert fast.captions(noise) == expected
    assert not any(answer[0].startswith(("In", "This")) for answer in expected if answer)


def test_an_answer_that_reaches_the_token_limit_is_left_out(folder, noise, monkeypatch):
    teacher = hub.FastSmolVlm("tiny", *hub.load_model(folder), "w2", SIZE, lambda layer: layer)
    whole = teacher.captions(noise)
    monkeypatch.setattr(hub, "MAX_TOKENS", 4)
    short = teacher.captions(noise)
    assert short != whole and all(cut in ([], full) for cut, full in zip(short, whole, strict=True))


@pytest.mark.skipif(not accelerated.available(), reason="needs a CPU with VNNI and bf16")
@torch.inference_mode()
def test_the_tower_keeps_its_tokens_in_8_bits_at_another_size(folder):
    model, pixels = hub.load_model(folder)[0], torch.rand(3, 48, 48, generator=torch.manual_seed(0))
    plain, fast = (ImageTower(model, 48, linear)(pixels) for linear in (lambda x: x, accelerated.Int8Linear))
    assert fast.shape == (9, 32) and torch.cosine_similarity(plain.float(), fast.float()).min() > 0.99


@pytest.mark.parametrize(("spread", "offset"), [(1, 0), (1, 50), (30, 0)])
def test_attention_is_torchs_even_where_its_scores_would_overflow(spread, offset):
    q, k, v = torch.randn(3, 40, 8, generator=torch.Generator().manual_seed(0))
    q, k = q * spread, k * spread + offset
    expected = torch.nn.functional.scaled_dot_product_attention(q[None], k[None], v[None], scale=0.3)[0]
    torch.testing.assert_close(attend(q, k, v, 0.3), expected, atol=1e-4, rtol=0)


def test_the_command_takes_a_models_folder(folder, noise, out, records):
    result = CliRunner().invoke(main, [*map(str, noise[:3]), "--out", str(out), "--teacher", folder])
    assert result.exit_code == 0 and [record["teacher"] for record in records()] == [folder] * 3


def test_a_folder_that_is_no_model_gets_one_line(noise, tmp_path, out):
    result = CliRunner().invoke(main, [str(noise[0]), "--out", str(out), "--teacher", str(tmp_path)])
    assert result.exit_code == 1 and "cannot load the teacher" in result.stderr.splitlines()[-1]
