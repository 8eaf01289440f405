"""The stock transformers model whose parameters everything else computes with."""

import torch
from transformers import BertConfig, BertForPreTraining, PreTrainedTokenizerBase

from dsprobe.recipe import ModelSettings
from dsprobe.seeds import derive_seed


def new_bert(settings: ModelSettings, tokenizer: PreTrainedTokenizerBase, seed: int) -> BertForPreTraining:
    """Random weights. What transformers calls the next-sentence head learns sentence order."""
    config = BertConfig(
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
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(derive_seed("weights", seed))
        return BertForPreTraining(config)
