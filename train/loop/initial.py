"""The model that a run starts from: a new one, or a checkpoint with room for more words."""

from dataclasses import replace

import torch

from train.checkpoint import load_checkpoint, trained_weights
from train.datasets import Dataset
from train.inputs.embeddings import bert_table, glove_table
from train.inputs.words import build_vocabulary, log_frequencies, steps_needed
from train.loop.plan import Plan
from train.models import DESIGNS
from train.models.model import Model, ModelConfig


def initial_model(plan: Plan, dataset: Dataset) -> Model:
    recipe, source = plan.recipe, load_checkpoint(plan.init).model if plan.init else None
    counted = dataset.split("all") if recipe.count_all_splits else dataset.train
    vocabulary = build_vocabulary(counted, recipe, source.vocabulary if source else None)
    steps = max(steps_needed(dataset.train, recipe), source.config.max_steps if source else 0)
    if source:
        config, table = source.config, None
    else:
        design = DESIGNS[plan.design]
        encoder = replace(design.encoder, name=plan.encoder or design.encoder.name).pinned()
        table = glove_table(plan.glove, vocabulary) if plan.glove else None
        table = bert_table(vocabulary) if recipe.embedding == "bert" else table
        width = design.embedding if table is None else table.shape[1]
        config = ModelConfig(plan.design, encoder, width, design.hidden, recipe.normalise)
    config = replace(config, max_steps=steps, dropout=recipe.dropout, feature_dropout=recipe.feature_dropout)
    model = Model(config, vocabulary)
    for decoder in model.decoders:
        if table is not None:
            decoder.embed.weight.data.copy_(table)
        # A short schedule should not be spent on learning which words are common.
        if recipe.anneal and not source:
            decoder.output.bias.data.copy_(
                torch.from_numpy(log_frequencies(dataset.train, vocabulary, recipe))
            )
    if source:
        _inherit(model, source)
    return model


def _inherit(model: Model, source: Model) -> None:
    """Copy the weights. A new word starts as the average rare word, so at first the model says what it said before."""
    old, new = source.vocabulary.unknown, model.vocabulary.unknown
    inherited = trained_weights(source)
    for name, weight in trained_weights(model).items():
        before = inherited[name]
        if weight.shape != before.shape:  # it has a row per word
            rare = before[min(old * 9 // 10, old - 2) : old].mean(0, keepdim=True)
            before = torch.cat([before[:old], rare.expand_as(weight[old:new]), before[old:]])
        weight.copy_(before)
