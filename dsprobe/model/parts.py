"""A model's parameters in parts: those of the words, and the others by block."""

import re
from typing import Any

from torch import nn

from dsprobe.model.parameters import trained_parameters
from dsprobe.model.pretrained import embedding_rows

WORDS, REST = "words", "rest"


def word_parameters(model: Any) -> dict[str, int]:
    """By name, those with a row for each token, and the axis of those rows. A tied matrix is there once.

    They are the input embeddings, the output layer and its bias.
    """
    vocabulary = embedding_rows(model)
    embeddings = set(model.get_input_embeddings().parameters())
    body = set(model.base_model.parameters()) if model.base_model is not model else set()
    return {
        name: parameter.shape.index(vocabulary)
        for name, parameter in trained_parameters(model).items()
        # A layer of the body may be as wide as the vocabulary by chance.
        if (parameter in embeddings or parameter not in body) and vocabulary in parameter.shape
    }


def split_into_parts(model: Any, by_layer: bool) -> dict[str, list[nn.Parameter]]:
    """Every trained parameter, in `words`, `layer-0` and so on if `by_layer`, or `rest`."""
    of_words = word_parameters(model)
    parts: dict[str, list[nn.Parameter]] = {WORDS: []}
    rest = []
    for name, parameter in trained_parameters(model).items():
        block = re.search(r"\.(\d+)\.", name)  # Blocks are a list, and the outermost in a name.
        if name in of_words:
            parts[WORDS].append(parameter)
        elif by_layer and block:
            parts.setdefault(f"layer-{block[1]}", []).append(parameter)
        else:
            rest.append(parameter)
    return {name: parameters for name, parameters in (parts | {REST: rest}).items() if parameters}
