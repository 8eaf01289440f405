"""The model that a fit starts from, with a new head, and the one that it leaves."""

from typing import Any

from safetensors.torch import save_model as save_tensors
from transformers import PreTrainedTokenizerBase

from analysis.store.atomic import replacing
from analysis.store.hashes import file_sha256
from analysis.store.records import write_record
from dsprobe.corpus.tokenizer import count_tokenizer, load_tokenizer, open_tokenizer
from dsprobe.finetune.jobs import Fit
from dsprobe.model.bert import bert_config, drawing_weights
from dsprobe.model.pretrained import MODEL_FIX, open_config, open_model
from dsprobe.runtime.errors import UserError
from dsprobe.settings.recipe import CORPUS_TOKENIZER, UNTRAINED_MODEL


def starting_model(fit: Fit) -> tuple[Any, PreTrainedTokenizerBase]:
    task = fit.series.task
    with drawing_weights("head", fit.seed):
        if fit.model == UNTRAINED_MODEL:
            tokenizer = _untrained_tokenizer(fit)
            config = bert_config(fit.series.recipe.model, tokenizer)
            # BERT's usual scale leaves a narrow model too nearly linear to learn from so few examples.
            config.update(task.head_options | {"initializer_range": config.hidden_size**-0.5})
            return task.model_class.from_config(config), tokenizer
        config = open_config(fit.model)
        if type(config) not in task.model_class._model_mapping or config.is_encoder_decoder:
            raise UserError(f"{fit.model} is a {config.model_type} model, with no head for this. {MODEL_FIX}")
        tokenizer = open_tokenizer(fit.model, MODEL_FIX)
        if tokenizer.pad_token_id is None:
            raise UserError(f"{fit.model} has no padding token. Give an encoder such as BERT with --model.")
        return open_model(task.model_class, fit.model, new_head=True, **task.head_options), tokenizer


def _untrained_tokenizer(fit: Fit) -> PreTrainedTokenizerBase:
    name = fit.series.recipe.model.tokenizer
    if name != CORPUS_TOKENIZER:
        return load_tokenizer(name)
    examples = fit.series.data.train.examples
    return count_tokenizer([" ".join([each.context, each.lead, *each.endings]) for each in examples])


def save_model(fit: Fit, model: Any, tokenizer: PreTrainedTokenizerBase) -> None:
    with replacing(fit.paths.model) as draft:
        # `save_pretrained` would import DeepSpeed, to ask whether this is one of its engines.
        model.config.architectures = [type(model).__name__]
        model.config.save_pretrained(draft)
        save_tensors(model, str(draft / "model.safetensors"), metadata={"format": "pt"})
        tokenizer.save_pretrained(draft)
        results = {f"model/{path.name}": path for path in draft.iterdir()}
        results |= {f"predictions/{path.name}": path for path in fit.paths.root.glob("predictions/[!.]*")}
        results[fit.paths.metrics.name] = fit.paths.metrics
        hashes = {name: {"sha256": file_sha256(results[name])} for name in sorted(results)}
        write_record(draft / fit.paths.SEAL, {"files": hashes})
