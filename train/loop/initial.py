"""The model that a run starts from: a new one, or a checkpoint with room for more words."""

from dataclasses import replace

import torch

from train.checkpoint import trained_weights
from train.datasets.sources import Mixture
from train.inputs.embeddings import bert_table, glove_table
from train.inputs.words import Captions, build_vocabulary
from train.loop.plan import Plan
from train.models import DESIGNS
from train.models.model import Model, ModelConfig

OF_THE_ENCODER = ("features", "regions", "place", "summary")  # parts of a decoder that no other encoder suits


def initial_model(plan: Plan, mixture: Mixture, source: Model | None, teacher: Model | None) -> Model:
    """`source` is the model to fine-tune."""
    recipe, design = plan.recipe, DESIGNS[plan.design]
    donor = source or (teacher if _inherits(plan, teacher) else None)
    photos, sentences = mixture.train[: mixture.photos], mixture.train[mixture.photos :]
    counted = photos + (mixture.val + mixture.first.test if recipe.count_all_splits else ())
    vocabulary = build_vocabulary(counted, recipe, donor.vocabulary if donor else None, sentences)
    captions = Captions(mixture.train, vocabulary, recipe)
    if source:
        config, table = source.config, None
    else:
        encoder = replace(design.encoder, name=plan.encoder or design.encoder.name).pinned()
        table = glove_table(plan.glove, vocabulary) if plan.glove else None
        table = bert_table(vocabulary) if recipe.embedding == "bert" else table
        width = design.embedding if table is None else table.shape[1]
        config = ModelConfig(
            plan.design, encoder, width, design.hidden, recipe.normalise, summary=design.summary
        )
    steps = max(captions.steps_needed(), donor.config.max_steps if donor else 0)
    config = replace(config, max_steps=steps, dropout=recipe.dropout, feature_dropout=recipe.feature_dropout)
    model = Model(config, vocabulary)
    for decoder in model.decoders:
        if table is not None:
            decoder.embed.weight.data.copy_(table)
        if recipe.frequency_bias:  # a short schedule should not be spent on learning which words are common
            decoder.output.bias.data.copy_(torch.from_numpy(captions.log_frequencies()))
    if source:
        _inherit(model, source, list(trained_weights(model)))
    elif donor:
        names = (name for name in trained_weights(model) if name.startswith("decoders."))
        _inherit(model, donor, [name for name in names if name.split(".")[2] not in OF_THE_ENCODER])
    return model


def _inherits(plan: Plan, teacher: Model | None) -> bool:
    if not (teacher and plan.recipe.inherit_decoder and plan.recipe.embedding == "learnt"):
        return False
    ours, theirs = DESIGNS[plan.design], teacher.config
    sizes = (ours.embedding, ours.hidden) == (theirs.embedding, theirs.hidden)
    return sizes and ours.decoder is DESIGNS[theirs.design].decoder


def _inherit(model: Model, source: Model, names: list[str]) -> None:
    """Copy these weights. A new word starts as the average rare word, so at first the model says what it did."""
    old, new = source.vocabulary.unknown, model.vocabulary.unknown
    ours, inherited = trained_weights(model), trained_weights(source)
    for name in names:
        weight, before = ours[name], inherited[name]
        if weight.shape != before.shape:  # it has a row per word
            rare = before[min(old * 9 // 10, old - 2) : old].mean(0, keepdim=True)
            before = torch.cat([before[:old], rare.expand_as(weight[old:new]), before[old:]])
        weight.copy_(before)
