"""Reading a report as a program would."""

import json
import re

import pytest

_NATS_IN = {"nats": 1, "millinats": 1e-3, "micronats": 1e-6}


def findings(run):
    content = json.loads((run / "report" / "findings.json").read_text("utf-8"))
    assert content["format_version"] == 1
    return content["findings"]


def first_effect_in(text):
    """In nats, and equal to any number that rounds to it."""
    said, unit = re.search(r"(\S+) \[[^]]*\] (\w*nats)", text.replace("\N{MINUS SIGN}", "-")).groups()
    return pytest.approx(
        float(said) * _NATS_IN[unit], abs=0.51 * 10 ** -len(said.partition(".")[2]) * _NATS_IN[unit]
    )
