"""Models are judged by what they do. Each architecture is probed rightly, or refused with the cause."""

import numpy as np
import pytest
import transformers
from tokenizers.processors import TemplateProcessing

from tests.checkpoints.test_named_models import arguments, sampler_of
from tests.reference import plain_logp
from tests.support import observations, refusal, succeeds
from tests.tiny_models import save_small_architecture, tokenizer_for

MASKED = """albert bert big_bird camembert data2vec-text deberta deberta-v2 distilbert electra ernie esm
    flaubert layoutlm longformer luke megatron-bert mobilebert modernbert mpnet rembert roberta
    roberta-prelayernorm roformer squeezebert xlm xlm-roberta xlm-roberta-xl""".split()  # noqa: SIM905
CAUSAL = """biogpt bloom codegen cohere ctrl falcon gemma gemma2 gemma3_text gpt2 gpt_bigcode gpt_neo gpt_neox
    gptj granite llama mamba mistral mixtral mpt olmo olmo2 openai-gpt opt phi phi3 qwen2 qwen2_moe qwen3
    stablelm starcoder2 xglm""".split()  # noqa: SIM905
OPTIONS = {
    "big_bird": {"attention_type": "original_full"},
    "codegen": {"n_head": 4},
    "esm": {"mask_token_id": 4},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]]},
    "longformer": {"attention_window": 8},
    "luke": {"entity_vocab_size": 10},
    "mobilebert": {"embedding_size": 16, "intra_bottleneck_size": 16, "true_hidden_size": 16},
    "xlnet": {"d_head": 16},
}
IN_EVERY_RUN = {"roformer", "deberta-v2", "llama"}  # RoFormer has a frozen parameter.
ONE_TRIAL = ["facts.sample=4", "trials.transfer=false", "trials.validity=false", "trials.batch_size=6"]


def saved(tmp_path, model_type, is_causal, **options):
    options = OPTIONS.get(model_type, {}) | options
    return save_small_architecture(tmp_path / "model", model_type, is_causal, **options)


def assert_probed_with_stock_priors(folder, is_causal):
    run = folder.with_name("run")
    succeeds(*arguments(run, folder), *ONE_TRIAL)
    rows = observations(run).query("premise == 'super'")
    kind = transformers.AutoModelForCausalLM if is_causal else transformers.AutoModelForMaskedLM
    wanted = plain_logp(
        kind.from_pretrained(folder), transformers.AutoTokenizer.from_pretrained(folder), rows
    )
    np.testing.assert_allclose(rows["prior_logp"], wanted, rtol=0, atol=1e-4)
    taught = rows.query("hypothesis == 'super' and target == 'correct'")
    assert (taught["posterior_logp"] - taught["sham_logp"]).mean() > 0
    return run


@pytest.mark.parametrize(
    "model_type",
    [
        pytest.param(name, marks=[pytest.mark.slow if name in IN_EVERY_RUN else pytest.mark.exhaustive])
        for name in MASKED + CAUSAL
    ],
)
def test_an_architecture_is_probed_with_the_priors_of_transformers(tmp_path, model_type):
    is_causal = model_type in CAUSAL
    assert_probed_with_stock_priors(saved(tmp_path, model_type, is_causal), is_causal)


@pytest.mark.parametrize(
    ("model_type", "is_causal", "options", "cause"),
    [
        ("convbert", False, {}, "its scores depend on padding"),
        ("fnet", False, {}, "its scores depend on padding"),
        ("nystromformer", False, {}, "its scores depend on padding"),
        ("xlnet", True, {}, "it sees the future"),
        ("gemma3_text", True, {"use_bidirectional_attention": True}, "it sees the future"),
        ("ibert", False, {}, "running it changes its weights"),
        ("xmod", False, {}, "it cannot be run on rows of tokens alone"),
    ],
)
def test_a_model_that_would_give_wrong_numbers_is_refused(tmp_path, model_type, is_causal, options, cause):
    folder = saved(tmp_path, model_type, is_causal, **options)
    assert cause in refusal(*arguments(tmp_path / "run", folder))
    assert not (tmp_path / "run").exists()


def causal_tokenizer(tmp_path):
    """A copy that a test may change."""
    tokenizer_for("gpt2").save_pretrained(tmp_path / "tokenizer")
    return transformers.PreTrainedTokenizerFast.from_pretrained(tmp_path / "tokenizer")


def test_every_row_opens_as_the_tokenizer_opens_a_text(tmp_path):
    tokenizer = causal_tokenizer(tmp_path)
    tokenizer.add_special_tokens({"bos_token": "<s>"})
    bos = tokenizer.bos_token_id
    tokenizer.backend_tokenizer.post_processor = TemplateProcessing("<s> $A", special_tokens=[("<s>", bos)])
    run = assert_probed_with_stock_priors(saved(tmp_path, "llama", True, tokenizer=tokenizer), True)
    sampler = sampler_of(run)
    for batch in (sampler.background_batch(0, 0, 8), sampler.estimation_batch(0, 0, 8)):
        assert (batch.tokens == bos).nonzero()[1].tolist() == [0] * 8
        assert (batch.labels[:, 0] == batch.tokens[:, 1]).all()


@pytest.mark.slow
def test_a_token_without_an_embedding_is_refused_only_where_it_is_used(tmp_path):
    tokenizer = causal_tokenizer(tmp_path)
    embedding_rows = len(tokenizer)
    tokenizer.add_tokens(["<image>"])
    folder = saved(tmp_path, "gemma3_text", True, tokenizer=tokenizer, vocab_size=embedding_rows)
    assert_probed_with_stock_priors(folder, True)

    (tmp_path / "text.txt").write_text("A bird can fly! See the <image> here!\n\n" * 30)
    command = [*arguments(tmp_path / "other", folder), *ONE_TRIAL]
    command[command.index("--corpus") + 1] = tmp_path / "text.txt"
    assert 'finds "<image>" in the corpus' in refusal(*command)
