"""Making a new BERT, as transformers' own class, from a recipe's sizes."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from transformers import BertConfig, BertForPreTraining, PretrainedConfig, PreTrainedTokenizerBase

from dsprobe.runtime.seeds import derive_seed
from dsprobe.settings.recipe import ModelSettings


def new_bert(settings: ModelSettings, tokenizer: PreTrainedTokenizerBase, seed: int) -> BertForPreTraining:
    """A BERT with random weights. What transformers calls its next-sentence head learns sentence order."""
    with drawing_weights("weights", seed):
        return BertForPreTraining(bert_config(settings, tokenizer))


def parameter_count(settings: ModelSettings, tokenizer: PreTrainedTokenizerBase) -> int:
    """The size of the model that `new_bert` would make, without allocating it."""
    with torch.device("meta"):
        return BertForPreTraining(bert_config(settings, tokenizer)).num_parameters()


@contextmanager
def drawing_weights(*key: int | str) -> Iterator[None]:
    """Inside, weights are initialised from `key` alone. torch's random state is restored afterwards."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(derive_seed(*key))
        yield


def has_fast_pass(config: PretrainedConfig) -> bool:
    """Whether `encoder.encode`, the forward pass without padding, computes what this model does."""
    is_absolute = getattr(config, "position_embedding_type", "absolute") == "absolute"
    return config.model_type == "bert" and is_absolute and not config.is_decoder


def bert_config(settings: ModelSettings, tokenizer: PreTrainedTokenizerBase) -> BertConfig:
    return BertConfig(
        vocab_size=len(tokenizer),
        pad_token_id=tokenizer.pad_token_id,
        num_hidden_layers=settings.layers,
        hidden_size=settings.hidden_size,
        num_attention_heads=settings.heads,
        intermediate_size=settings.intermediate_size,
        max_position_embeddings=settings.positions,
        hidden_dropout_prob=settings.dropout,
        attention_probs_dropout_prob=settings.dropout,
        architectures=[BertForPreTraining.__name__],
    )
