"""The method written plainly with stock transformers and torch, to hold dsprobe against."""

import json

import numpy as np
import torch
from safetensors.torch import load_file
from transformers import BertForPreTraining

from analysis.schema import RunPaths
from dsprobe.corpus.batches import Corpus
from dsprobe.runs import Manifest


def open_corpus(run):
    return Corpus.open(run / "tokens", Manifest.read(RunPaths(run)).recipe)


def stock_model_and_adamw(folder, rate):
    model = BertForPreTraining.from_pretrained(folder).eval()
    named = dict(model.named_parameters())
    undecayed = {name for name in named if "bias" in name or "LayerNorm" in name}
    groups = [
        {"params": [named[name] for name in named if name not in undecayed], "weight_decay": 0.01},
        {"params": [named[name] for name in named if name in undecayed], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, lr=rate, betas=(0.9, 0.999), eps=1e-6)
    moments = load_file(folder / "optimizer.safetensors")
    step = json.loads((folder / "state.json").read_text())["adam_step"]
    for name, parameter in named.items():
        optimizer.state[parameter] = {
            "step": torch.tensor(float(step)),
            **{moment: moments[f"{moment}/{name}"].clone() for moment in ("exp_avg", "exp_avg_sq")},
        }
    return model, optimizer


def stock_inputs(batch):
    return {
        "input_ids": torch.tensor(batch.tokens),
        "token_type_ids": torch.tensor(batch.segments),
        "attention_mask": torch.tensor(np.arange(batch.tokens.shape[1]) < batch.lengths[:, None]).long(),
        "labels": torch.tensor(batch.labels),
        "next_sentence_label": torch.tensor(batch.swapped),
    }


def step_on(loss, model, optimizer):
    """Returns the gradient's norm before clipping."""
    optimizer.zero_grad()
    loss.backward()
    norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    return norm
