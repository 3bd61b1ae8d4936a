"""Generated pictures of coloured shapes, a tiny encoder for them, and tiny models. Nothing is downloaded."""

import csv
import json
from dataclasses import replace
from itertools import product

import numpy as np
from PIL import Image, ImageDraw

COLOURS = {"red": (220, 30, 30), "green": (30, 180, 50), "blue": (40, 60, 220), "yellow": (235, 220, 40)}
GROUNDS = {"black": (15, 15, 15), "white": (240, 240, 240)}
KINDS = list(product(COLOURS, GROUNDS))
SIZE = 64


def picture(index, size=SIZE):
    """An RGB array, and its caption. Captions differ in length, so a batch's images end at different steps."""
    random, (colour, ground) = np.random.default_rng(index), KINDS[index % len(KINDS)]
    image = Image.new("RGB", (size, size), GROUNDS[ground])
    left, top = random.uniform(0.05, 0.3, 2) * size
    ImageDraw.Draw(image).ellipse((left, top, left + 0.65 * size, top + 0.65 * size), COLOURS[colour])
    return np.array(image), f"a {colour} ball in the dark" if ground == "black" else f"a {colour} ball"


def write_dataset(folder, count=80):
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "captions.csv").open("w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["image", "caption"])
        for index in range(count):
            pixels, caption = picture(index)
            Image.fromarray(pixels).save(folder / f"{index:03}.png")
            rows.writerow([f"{index:03}.png", caption])
    return folder


def write_encoder(folder, architecture="test_resnet", seed=0):
    """A timm model with random weights, laid out as on the hub."""
    import timm
    import torch
    from safetensors.torch import save_file

    torch.manual_seed(seed)
    network = timm.create_model(architecture, **({"img_size": SIZE} if "vit" in architecture else {}))
    with torch.no_grad():
        for _ in range(20):  # so that batch norm has statistics
            network(torch.randn(4, 3, SIZE, SIZE))
    folder.mkdir(parents=True, exist_ok=True)
    save_file(network.state_dict(), folder / "model.safetensors")
    preparation = {**network.pretrained_cfg, "mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
    (folder / "config.json").write_text(
        json.dumps({"architecture": architecture, "pretrained_cfg": preparation})
    )
    return folder


def shrink_designs(patch, encoder):
    """Make every registered design small enough to train in a second or two. `patch` is a MonkeyPatch."""
    from train.models import DESIGNS

    for name, design in list(DESIGNS.items()):
        small = replace(design.encoder, name=str(encoder), size=SIZE, grid=min(design.encoder.grid, 2))
        patch.setitem(DESIGNS, name, replace(design, encoder=small, embedding=48, hidden=64))


def random_model(design, encoder, seed=0, words=12, sharpness=4.0, **settings):
    """An untrained model whose weights are scaled up, so that its captions are varied and seldom tie."""
    import torch

    from runtime.vocabulary import Vocabulary
    from train.models import DESIGNS
    from train.models.model import Model, ModelConfig

    config = replace(
        DESIGNS[design].encoder, name=str(encoder), size=SIZE, grid=min(DESIGNS[design].encoder.grid, 2)
    )
    torch.manual_seed(seed)
    vocabulary = Vocabulary(("_", *(f"w{index}" for index in range(1, words))))
    model = Model(
        ModelConfig(design, config.pinned(), 16, 24, **{"normalise": True, "max_steps": 9, **settings}),
        vocabulary,
    )
    with torch.no_grad():
        for parameter in model.decoders.parameters():
            parameter.mul_(sharpness if parameter.dim() > 1 else 1)
    return model


def write_siglip(folder):
    """A tiny SigLIP with random weights, in transformers' format."""
    import torch
    from transformers import SiglipConfig, SiglipModel

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = SiglipConfig(
        text_config={**sizes, "vocab_size": 16}, vision_config={**sizes, "image_size": SIZE}
    )
    SiglipModel(config).save_pretrained(folder)
    return folder
