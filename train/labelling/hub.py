"""A vision-language model from the Hugging Face hub, or from a folder, run on this machine."""

import logging
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn
from transformers import AutoModelForImageTextToText, AutoProcessor
from transformers.utils.logging import disable_progress_bar

from runtime.errors import EdgecapError
from runtime.images import prepare, upright
from train import hardware
from train.labelling.smolvlm import ImageTower, LanguageModel, Linear
from train.labelling.teacher import Teacher
from train.models import accelerated

PROMPT = "Write a short caption for this photo."
MAX_TOKENS = 32  # a longer answer is no caption
SIZE = 512  # as SmolVLM-500M was trained; smaller photos are faster, and get worse captions
LONGEST_SIDE = 1024
# With these it begins "In this picture I can see", or invents a date and a place.
BARRED_OPENINGS = (" In", " This", " Here", " I", " It", " We")

log = logging.getLogger("edgecap")


def load_teacher(name: str, prompt: str | None = None, size: int = SIZE) -> Teacher:
    """`size` is the side of a photo for SmolVLM-500M on a CPU."""
    model, processor = load_model(name)
    config = model.config
    is_500m = config.model_type == "idefics3" and config.text_config.hidden_size == 960
    if is_500m and hardware.device().type == "cpu":
        linear = accelerated.Int8Linear if accelerated.available() else _unchanged
        return FastSmolVlm(name, model, processor, prompt or PROMPT, size, linear)
    return Generating(name, model.to(hardware.device()), processor, prompt or PROMPT)


def load_model(name: str) -> tuple[Any, Any]:
    """The model and its processor. The hub is asked only for a model that is not on this machine yet."""

    def load(offline: bool) -> tuple[Any, Any]:
        where = {"local_files_only": offline, "trust_remote_code": False}
        model = AutoModelForImageTextToText.from_pretrained(name, dtype=hardware.fast_dtype(), **where)
        return model, AutoProcessor.from_pretrained(name, **where)

    if not sys.stderr.isatty():
        disable_progress_bar()
    try:
        try:
            return load(offline=True)
        except (OSError, ValueError):
            log.info("Fetching %s", name)
            return load(offline=False)
    except (OSError, ValueError, ImportError) as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise EdgecapError(
            f"cannot load the teacher {name} ({cause:.300}); name a vision-language model on the hub, "
            "an endpoint's http:// address or a file of sentences"
        ) from error


def _unchanged(layer: nn.Linear) -> nn.Module:
    return layer


def _inputs(processor: Any, prompt: str, images: Sequence[Image.Image]) -> Any:
    message = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": prompt}]}
    text = processor.apply_chat_template([message], add_generation_prompt=True)
    if hasattr(processor.image_processor, "do_image_splitting"):
        # Tiles help to read documents, at up to 17 times the work.
        processor.image_processor.do_image_splitting = False
        if tile := getattr(processor.image_processor, "max_image_size", None):
            processor.image_processor.size = tile
    processor.tokenizer.padding_side = "left"
    nested = [[image] for image in images]
    return processor(text=[text] * len(images), images=nested, padding=True, return_tensors="pt")


class _Sentence:
    """The tokens that may not open an answer and those that end it: only its first sentence is written."""

    def __init__(self, model: Any, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        ends = model.generation_config.eos_token_id or tokenizer.eos_token_id
        self.stops = [*(ends if isinstance(ends, list) else [ends]), *self._single_tokens((".", '."'))]
        self.barred = self._single_tokens(BARRED_OPENINGS)

    def _single_tokens(self, texts: Sequence[str]) -> list[int]:
        spellings = (self._tokenizer.encode(text, add_special_tokens=False) for text in texts)
        return [tokens[0] for tokens in spellings if len(tokens) == 1]

    def read(self, tokens: list[int]) -> list[str]:
        """The answer, or nothing if it was cut off."""
        end = next((place for place, token in enumerate(tokens) if token in self.stops), None)
        if end is None:
            return []
        return [self._tokenizer.decode(tokens[: end + 1], skip_special_tokens=True).strip()]


class Generating:
    """Any model that transformers' `generate` runs."""

    def __init__(self, name: str, model: Any, processor: Any, prompt: str) -> None:
        self.name, self.batch_size = name, 32 if model.device.type == "cuda" else 8
        self._model, self._processor, self._prompt = model, processor, prompt
        self._sentence = _Sentence(model, processor.tokenizer)

    @torch.inference_mode()
    def captions(self, photos: Sequence[Path]) -> list[list[str]]:
        images = []
        for photo in photos:
            images.append(upright(photo, LONGEST_SIDE))
            images[-1].thumbnail((LONGEST_SIDE, LONGEST_SIDE))
        inputs = _inputs(self._processor, self._prompt, images).to(self._model.device, self._model.dtype)
        rows = self._model.generate(
            **inputs,
            do_sample=False,
            max_new_tokens=MAX_TOKENS,
            eos_token_id=self._sentence.stops,
            begin_suppress_tokens=self._sentence.barred or None,
        )
        start = 0 if self._model.config.is_encoder_decoder else inputs["input_ids"].shape[1]
        return [self._sentence.read(row) for row in rows[:, start:].tolist()]


class FastSmolVlm:
    """SmolVLM through `smolvlm.py`, on photos of `size` pixels, with each linear layer made by `linear`."""

    batch_size = 48

    def __init__(self, name: str, model: Any, processor: Any, prompt: str, size: int, linear: Linear) -> None:
        self.name, self._size = name, size
        self._tower, self._language = ImageTower(model, size, linear), LanguageModel(model, linear)
        self._sentence = _Sentence(model, processor.tokenizer)
        tokens = _inputs(processor, prompt, [Image.new("RGB", (size, size))])["input_ids"][0]
        places = (tokens == model.config.image_token_id).nonzero()[:, 0]
        self._before, self._after = map(self._language.embed, (tokens[: places[0]], tokens[places[-1] + 1 :]))

    @torch.inference_mode()
    def captions(self, photos: Sequence[Path]) -> list[list[str]]:
        pictures = [torch.tensor(prepare(photo, self._size)) for photo in photos]
        prompts = torch.stack([self._prompt(picture) for picture in pictures])
        answers = self._language.generate(prompts, self._sentence.stops, self._sentence.barred, MAX_TOKENS)
        return [self._sentence.read(answer) for answer in answers]

    def _prompt(self, picture: Tensor) -> Tensor:
        return torch.cat([self._before, self._tower(picture.permute(2, 0, 1) / 127.5 - 1), self._after])
