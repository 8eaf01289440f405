import pandas as pd
import pytest

from dsprobe.finetune import generated
from tests.tiny_models import save_tiny_model


def swag_table(count, part="train"):
    """In the columns of SWAG's `regular` layout."""
    examples = generated.multiple_choice(part)[:: 7 if part == "train" else 1][:count]
    rows = [
        {
            "video-id": f"video-{number // 2}",
            "fold-ind": str(number),
            "startphrase": f"{each.context} {each.lead}",
            "sent1": each.context * (1 + number % 3),
            "sent2": each.lead,
            "gold-source": "gold",
            **{f"ending{place}": ending for place, ending in enumerate(each.endings)},
            "label": each.answers[0],
        }
        for number, each in enumerate(examples)
    ]
    return pd.DataFrame(rows)


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("bert"), "bert")


@pytest.fixture
def swag(tmp_path, tiny_bert):
    """Arguments for 21 training examples in batches of 5, so the last batch has one, and 23 to score."""
    swag_table(21).to_csv(tmp_path / "train.csv")
    swag_table(23, "eval").to_csv(tmp_path / "val.csv")
    files = ["--train", tmp_path / "train.csv", "--eval", tmp_path / "val.csv", "--model", tiny_bert]
    return [*files, "--epochs", 2, "--set", "swag.batch_size=5", "swag.learning_rate=1e-3"]
