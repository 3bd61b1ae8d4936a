"""Word tables that are not learnt: GloVe's vectors, and BERT's reading of each word alone."""

import logging
from pathlib import Path

import torch
from torch import Tensor

from runtime.errors import EdgecapError
from runtime.vocabulary import Vocabulary
from train.datasets.word_vectors import read_word_vectors

log = logging.getLogger("edgecap")
BERT = "google-bert/bert-base-uncased"


def glove_table(file: Path, vocabulary: Vocabulary) -> Tensor:
    """A word that the file lacks gets a small random vector, so that it can still be told from the others."""
    vectors = read_word_vectors(file, vocabulary.ids)
    found = torch.stack([torch.from_numpy(vector) for vector in vectors.values()])
    log.info("%s has %d of the %d words", file.name, len(vectors), len(vocabulary.ids))
    table = 0.1 * torch.randn(len(vocabulary), found.shape[1])
    table[[vocabulary.ids[word] for word in vectors]] = found
    return table


@torch.no_grad()
def bert_table(vocabulary: Vocabulary, name: str = BERT) -> Tensor:
    """BERT run over a whole caption would show the decoder its future words, so it reads one word at a time."""
    try:
        from transformers import AutoModel, AutoTokenizer

        tokenizer, bert = AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name)
    except (ImportError, OSError) as error:
        raise EdgecapError(
            f"--embedding bert needs the transformers package and the model {name}: {error}"
        ) from error
    words = [tokenizer.sep_token, *vocabulary.words[1:], tokenizer.unk_token, tokenizer.cls_token]
    rows = []
    for start in range(0, len(words), 128):
        pieces = tokenizer(
            words[start : start + 128], padding=True, return_special_tokens_mask=True, return_tensors="pt"
        )
        own = (1 - pieces.pop("special_tokens_mask")).unsqueeze(-1)  # the word's pieces
        rows.append((bert(**pieces).last_hidden_state * own).sum(1) / own.sum(1).clamp(min=1))
    table = torch.cat(rows)
    return table - table.mean(0)  # every word shares one large component, which would saturate the gates
