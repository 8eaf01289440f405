import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from transformers import (
    AutoModelForMultipleChoice,
    AutoModelForSequenceClassification,
    AutoTokenizer,
    get_linear_schedule_with_warmup,
)

from dsprobe.finetune import generated
from dsprobe.finetune.learner import Learner
from dsprobe.runtime.seeds import generator
from tests.finetune.conftest import swag_table
from tests.hub import serving_data_set
from tests.support import ROOT, TINY, checkpoint, contents, execute, free_port, refusal, succeeds
from tests.tiny_models import save_tiny_model


def lines(path):
    return pd.read_json(path, lines=True)


def stock_output(model, tokenizer, table):
    firsts = [row.sent1 for row in table.itertuples() for _ in range(4)]
    seconds = [f"{row['sent2']} {row[f'ending{n}']}" for _, row in table.iterrows() for n in range(4)]
    has_types = getattr(model.config, "type_vocab_size", 0) > 1
    inputs = tokenizer(firsts, seconds, padding=True, return_tensors="pt", return_token_type_ids=has_types)
    shaped = {name: tensor.view(len(table), 4, -1) for name, tensor in inputs.items()}
    return model(**shaped, labels=torch.tensor(table["label"].to_numpy()))


def plain_adam(model, decay, **options):
    named = dict(model.named_parameters())
    undecayed = [name for name in named if "bias" in name or "norm" in name.lower()]
    groups = [
        {"params": [named[name] for name in named if name not in undecayed], "weight_decay": decay},
        {"params": [named[name] for name in undecayed], "weight_decay": 0},
    ]
    return torch.optim.AdamW(groups, lr=1e-3, **options)


def with_its_new_head(task, *arguments, run):
    """The model that this fine-tuning starts from, as one that cannot move leaves it."""
    succeeds(
        "finetune", task, *arguments, "--run", run, "--epochs", 1, "--set", f"{task}.learning_rate=1e-30"
    )
    return run / "finetune" / task / "model"


@pytest.mark.gpu
@pytest.mark.parametrize("family", ["bert", "roberta", "distilbert"])
def test_finetuning_follows_a_plain_transformers_loop(swag, tmp_path, family):
    start = save_tiny_model(tmp_path / "start", family, "AutoModelForMultipleChoice")
    settings = ["swag.warmup_share=0.2", "finetune.micro_batch_size=2"]
    succeeds("finetune", "swag", *swag, *settings, "--model", start, "--run", tmp_path / "run")

    start = with_its_new_head("swag", *swag, "--model", start, run=tmp_path / "unmoved")
    model, tokenizer = AutoModelForMultipleChoice.from_pretrained(start), AutoTokenizer.from_pretrained(start)
    optimizer = plain_adam(model, 0.01)
    schedule, train, losses = get_linear_schedule_with_warmup(optimizer, 2, 10), swag_table(21), [0, 0]
    for epoch in range(2):
        shuffled = train.iloc[generator("epoch", 0, epoch).permutation(21)]
        for batch in (shuffled[start : start + 5] for start in range(0, 21, 5)):
            loss = stock_output(model, tokenizer, batch).loss
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step(), schedule.step(), optimizer.zero_grad()
            losses[epoch] += loss.item() * len(batch) / 21

    fit, scored = tmp_path / "run" / "finetune" / "swag", swag_table(23, "eval")
    saved = AutoModelForMultipleChoice.from_pretrained(fit / "model")
    predicted, logged = lines(fit / "predictions" / "val-epoch-2.jsonl"), lines(fit / "metrics.jsonl")
    np.testing.assert_allclose(logged["train_loss"], losses, atol=1e-4)
    for reference in (model, saved):
        with torch.no_grad():
            wanted = stock_output(reference, AutoTokenizer.from_pretrained(fit / "model"), scored)
        np.testing.assert_allclose(predicted["probabilities"].tolist(), wanted.logits.softmax(1), atol=1e-4)
    last = logged["sets"][1]["val"]
    assert last["loss"] == pytest.approx(wanted.loss.item(), abs=1e-4)
    assert last["accuracy"] == pytest.approx((wanted.logits.argmax(1).numpy() == scored["label"]).mean())
    assert last["low"] < last["accuracy"] < last["high"]


@pytest.mark.gpu
def test_leap_of_thought_follows_a_plain_loop_with_its_authors_optimizer(tmp_path):
    start = save_tiny_model(tmp_path / "start", "bert", "AutoModelForSequenceClassification")
    rows = [(each.endings[0], each.context, *each.answers) for each in generated.true_or_false("train")[:40]]
    train, path = pd.DataFrame(rows, columns=["phrase", "context", "answer"]), tmp_path / "train.csv"
    train.to_csv(path)
    command = ["finetune", "lot", "--train", path, "--eval", path, "--model", start, "--epochs", 1]
    succeeds(*command, "--run", tmp_path / "run", "--set", "lot.batch_size=2", "lot.learning_rate=1e-3")

    start = with_its_new_head(*command[1:], run=tmp_path / "unmoved")
    model = AutoModelForSequenceClassification.from_pretrained(start)
    tokenizer, optimizer = (
        AutoTokenizer.from_pretrained(start),
        plain_adam(model, 0.1, betas=(0.9, 0.98), eps=1e-6),
    )
    schedule = get_linear_schedule_with_warmup(optimizer, 2, 20)
    for places in generator("epoch", 0, 0).permutation(40).reshape(20, 2):
        batch = train.iloc[places].to_dict("list")
        inputs = tokenizer(batch["phrase"], batch["context"], padding=True, return_tensors="pt")
        model(**inputs, labels=torch.tensor(batch["answer"])).loss.backward()
        optimizer.step(), schedule.step(), optimizer.zero_grad()

    saved = load_file(tmp_path / "run" / "finetune" / "lot" / "model" / "model.safetensors")
    # A key's bias has no true gradient, so Adam moves it by rounding errors alone.
    wanted = {name: weight for name, weight in model.state_dict().items() if not name.endswith("key.bias")}
    torch.testing.assert_close({name: saved[name] for name in wanted}, wanted, atol=1e-5, rtol=0)


@pytest.mark.slow
def test_two_processes_give_one_processs_gradient_and_score_each_example_once(swag, tmp_path):
    succeeds("finetune", "swag", *swag, "--run", tmp_path / "one")
    launcher = [
        "accelerate",
        "launch",
        "--multi_gpu",
        "--num_processes",
        2,
        "--main_process_port",
        free_port(),
    ]
    output = execute([*launcher, "launch/finetune_swag.py", *swag, "--run", tmp_path / "two"])
    assert output.count("2 x CPU") == 1

    one, two = (tmp_path / run / "finetune" / "swag" for run in ("one", "two"))
    ours, theirs = (lines(fit / "predictions" / "val-epoch-2.jsonl") for fit in (one, two))
    assert theirs["example"].tolist() == theirs["id"].tolist() == list(range(23))
    np.testing.assert_allclose(ours["probabilities"].tolist(), theirs["probabilities"].tolist(), atol=1e-5)
    np.testing.assert_allclose(*(lines(fit / "metrics.jsonl")["train_loss"] for fit in (one, two)), atol=1e-6)


@pytest.mark.exhaustive
def test_two_processes_hold_the_gradient_itself_and_not_a_multiple(tiny_bert):
    """Adam and clipping would both hide a wrong factor."""
    command = ["torchrun", "--nproc_per_node", 2, "--master_addr", "127.0.0.1", "--master_port", free_port()]
    output = execute([*command, "-m", "tests.finetune.gradient_on_ranks", tiny_bert])
    assert output.count("same gradient") == 4


@pytest.mark.slow
@pytest.mark.gpu
@pytest.mark.parametrize(("family", "precision"), [("bert", "fp32"), ("roberta", "fp32"), ("bert", "fp16")])
def test_a_run_stopped_inside_epoch_2_resumes_to_the_same_bytes(
    swag, tmp_path, monkeypatch, family, precision
):
    start = save_tiny_model(tmp_path / "start", family, hidden_dropout_prob=0.2)
    settings = ["finetune.micro_batch_size=2", "finetune.save_every=7", f"finetune.precision={precision}"]
    command = ["finetune", "swag", *swag, *settings, "--model", start, "--run"]
    succeeds(*command, tmp_path / "unbroken")

    steps, real_step = [], Learner.step

    def breaking_step(learner, rate):
        steps.append(rate)
        if len(steps) == 9:
            raise KeyError("power cut")
        real_step(learner, rate)

    monkeypatch.setattr(Learner, "step", breaking_step)
    with pytest.raises(KeyError, match="power cut"):
        succeeds(*command, tmp_path / "broken")
    succeeds(*command, tmp_path / "broken")
    assert len(steps) == 9 + 3
    assert contents(tmp_path / "broken" / "finetune") == contents(tmp_path / "unbroken" / "finetune")


@pytest.mark.gpu
def test_mixed_precision_is_used_and_stays_close(swag, tmp_path):
    for precision in ("fp32", "bf16"):
        arguments = [f"finetune.precision={precision}", "--name", precision, "--run", tmp_path / "run"]
        succeeds("finetune", "swag", *swag, *arguments)
    exact, mixed = (
        lines(tmp_path / "run" / "finetune" / name / "metrics.jsonl") for name in ("fp32", "bf16")
    )
    assert 0 < (exact["train_loss"] - mixed["train_loss"]).abs().max() < 0.05


@pytest.mark.slow
def test_the_command_with_no_arguments_reads_the_hubs_swag(tmp_path, tiny_bert):
    """A folder of the default model's name stands in for BERT-base."""
    shutil.copytree(tiny_bert, tmp_path / "google-bert" / "bert-base-uncased")
    splits = {
        "train": swag_table(20),
        "validation": swag_table(23, "eval"),
        "test": swag_table(9).assign(label=-1),
    }
    full = {"train": swag_table(5).rename(columns={"ending0": "gold-ending"})}
    command = ["accelerate", "launch", ROOT / "launch" / "finetune_swag.py"]
    with serving_data_set(tmp_path / "hub", "allenai/swag", {"full": full, "regular": splits}) as endpoint:
        execute(command, cwd=tmp_path, HF_ENDPOINT=endpoint, HF_HOME=str(tmp_path / "cache"))

    fit = tmp_path / "runs" / "swag" / "finetune" / "swag"
    assert [line["swag-validation"]["examples"] for line in lines(fit / "metrics.jsonl")["sets"]] == [23] * 3
    shared = json.loads((fit / "settings.json").read_text())["shared"]
    assert (shared["batch_size"], shared["learning_rate"], shared["weight_decay"]) == (16, 5e-5, 0.01)


@pytest.mark.slow
def test_an_unreachable_hub_names_the_other_ways(tmp_path):
    endpoint = f"http://127.0.0.1:{free_port()}"
    output = execute(
        ["dsprobe", "finetune", "swag"], cwd=tmp_path, fails=True, timeout=40, HF_ENDPOINT=endpoint
    )
    assert all(words in output for words in ("allenai/swag", "--train", "--eval", "--recipe demo"))
    assert not list(tmp_path.glob("runs/*"))


@pytest.mark.slow
def test_baseline_seeds_transfer_and_unlabelled_sets_reach_the_report(swag, tmp_path, capsys):
    swag_table(12, "eval").assign(label=-1).to_csv(tmp_path / "test.csv")
    rows = [
        {
            "context": "A robin is a bird. " * n,
            "choices": ["fly", "swim", "bark"][: 2 + n % 2],
            "label": [0, 1][: 1 + n % 2],
        }
        for n in range(1, 21)
    ]
    pd.DataFrame(rows).to_json(tmp_path / "own.jsonl", orient="records", lines=True)
    run = tmp_path / "run"
    extra = ["--endings-only", "--seeds", 0, 1, "--transfer", tmp_path / "own.jsonl", tmp_path / "test.csv"]
    succeeds("finetune", "swag", *swag, *extra, "--run", run)
    assert "8 of the 20 examples of own are cut to 80 tokens" in capsys.readouterr().out
    succeeds("report", run)

    table = (
        pd.read_csv(run / "report" / "finetune.csv").query("epoch == 2").set_index(["set", "variant", "seed"])
    )
    correct = {
        name: lines(run / "finetune" / name / "predictions" / "val-epoch-2.jsonl")["correct"].mean()
        for name in ("swag", "swag-seed-1", "swag-endings-only", "swag-endings-only-seed-1")
    }
    assert table.loc[("val", "full", "1"), "accuracy"] == pytest.approx(correct["swag-seed-1"])
    difference = np.dot(list(correct.values()), [0.5, 0.5, -0.5, -0.5])
    assert table.loc[("val", "full minus endings-only", "mean"), "accuracy"] == pytest.approx(difference)
    assert table.loc[("own", "full", "mean"), "chance"] == pytest.approx((1 / 2 + 2 / 3) / 2)
    assert np.isnan(table.loc[("test", "full", "mean"), "accuracy"])
    assert (run / "report" / "finetune-swag-epochs.png").is_file()

    blind = lines(run / "finetune" / "swag-endings-only" / "predictions" / "own-epoch-2.jsonl")
    assert (
        np.ptp(blind["probabilities"][::2].tolist(), axis=0).max() < 1e-5
    )  # Contexts differ; endings do not.
    seeds = [load_file(run / "finetune" / name / "model" / "model.safetensors") for name in list(correct)[:2]]
    assert not torch.equal(*(weights["classifier.weight"] for weights in seeds))


@pytest.mark.slow
def test_a_study_finetunes_every_checkpoint_and_flags_one_class(run_copy):
    settings = ["finetune.tasks=[lot]", "lot.epochs=1", "lot.train_rows=16", "lot.learning_rate=1e-9"]
    succeeds("study", "--recipe", TINY, "--run", run_copy, "--set", *settings)
    table = pd.read_csv(run_copy / "report" / "finetune.csv")
    assert table.groupby("step")["set"].agg(list).to_dict() == {
        step: ["explicit", "implicit", "statement-only"] for step in (0, 10, 20, 30)
    }
    assert table["one_class"].any()
    assert "predicts one class for everything" in (run_copy / "report" / "index.html").read_text()

    fit = run_copy / "finetune" / "lot-step-0000020"
    tuned = AutoModelForSequenceClassification.from_pretrained(fit / "model").state_dict()
    name = "bert.encoder.layer.0.output.dense.weight"
    torch.testing.assert_close(tuned[name], load_file(checkpoint(run_copy, 20) / "model.safetensors")[name])

    before = contents(run_copy / "finetune")
    succeeds("finetune", "lot", "--checkpoints", "--run", run_copy)
    assert "epochs was 1, now 2" in refusal(
        "finetune", "lot", "--checkpoints", "--run", run_copy, "--epochs", 2
    )
    assert contents(run_copy / "finetune") == before
    succeeds("verify", run_copy)


def test_other_data_or_another_model_cannot_join_a_series(swag, tmp_path):
    command = ["finetune", "swag", *swag, "--run", tmp_path / "run"]
    succeeds(*command)
    other = save_tiny_model(tmp_path / "other", "bert", seed=1)
    assert "model was" in refusal(*command, "--model", other, "--seeds", 1)
    (tmp_path / "run" / "finetune" / "swag").rename(tmp_path / "run" / "finetune" / "x")
    assert "belongs to the series swag" in refusal(*command, "--name", "x")
    swag_table(20).to_csv(tmp_path / "train.csv")
    assert "data.train was" in refusal(*command)

    log = tmp_path / "run" / "finetune" / "x" / "metrics.jsonl"
    log.write_bytes(log.read_bytes()[:-3])
    assert "metrics.jsonl is missing or cut short" in refusal("report", tmp_path / "run")
