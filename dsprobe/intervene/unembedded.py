"""Tokens that a tokenizer has and its model does not, like Gemma 3's for images. They must go unused."""

from collections.abc import Sequence

import numpy as np

from analysis.errors import UserError
from dsprobe.intervene.encoding import EncodedTrial
from dsprobe.objectives.sampling import BatchSampler


def require_embedded_tokens(
    trials: Sequence[EncodedTrial], sampler: BatchSampler, embedding_rows: int
) -> None:
    """Refuse a corpus or facts that hold a token whose number is `embedding_rows` or higher."""
    rows = [each for trial in trials for each in (trial.scoring.prompts, *trial.premises.values())]
    in_facts = [*(each.tokens[each.is_token] for each in rows), *(trial.scoring.token for trial in trials)]
    highest_tokens = {"corpus": sampler.corpus.store.tokens.max(), "facts": np.concatenate(in_facts).max()}
    for source, token in highest_tokens.items():
        if token >= embedding_rows:
            text = sampler.corpus.tokenizer.convert_ids_to_tokens(int(token))
            raise UserError(
                f'The tokenizer finds "{text}" in the {source}, and the model has no embedding for it. '
                "Take it out, or give the model's own tokenizer with --set model.tokenizer=FOLDER."
            )
