"""Very small models of several families, built on the spot with tokenizers for the generated world."""

import functools
import json

import torch
import transformers
from tokenizers import ByteLevelBPETokenizer

from dsprobe.corpus.tokenizer import count_tokenizer
from dsprobe.facts.worlds.demo import demo_world

SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "initializer_range": 0.2}
NO_DROPOUT = {
    "bert": {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0, "intermediate_size": 32},
    "roberta": {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0, "intermediate_size": 32},
    "distilbert": {"dropout": 0, "attention_dropout": 0, "seq_classif_dropout": 0, "hidden_dim": 32},
    "gpt2": {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0},
    "gpt_neox": {"intermediate_size": 32},
}
CAUSAL = ("gpt2", "gpt_neox")


@functools.cache
def world_text():
    return list(demo_world().documents())[:1500]


@functools.cache
def tokenizer_for(family):
    """The byte-level ones are small enough to split many objects."""
    if "bert" in family and family != "roberta":
        return count_tokenizer(world_text())
    special = ["<|endoftext|>"] if family in CAUSAL else ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    trained = ByteLevelBPETokenizer()
    trained.train_from_iterator(world_text(), vocab_size=450, special_tokens=special, show_progress=False)
    merges = [tuple(pair) for pair in json.loads(trained.to_str())["model"]["merges"]]
    kind = transformers.GPT2Tokenizer if family in CAUSAL else transformers.RobertaTokenizer
    return kind(vocab=trained.get_vocab(), merges=merges)


def save_tiny_model(folder, family, head=None, seed=0, **options):
    tokenizer = tokenizer_for(family)
    ids = {f"{role}_token_id": getattr(tokenizer, f"{role}_token_id") for role in ("pad", "bos", "eos")}
    settings = (
        SIZES | NO_DROPOUT[family] | ids | {"vocab_size": len(tokenizer), "max_position_embeddings": 80}
    )
    config = transformers.AutoConfig.for_model(family, **settings | options)
    head = head or ("AutoModelForCausalLM" if family in CAUSAL else "AutoModelForMaskedLM")
    torch.manual_seed(seed)
    getattr(transformers, head).from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
