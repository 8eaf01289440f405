"""Leap-of-Thought (Talmor et al. 2020), read as the paper reads it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dsprobe.downloads import cached_gzip
from dsprobe.errors import UserError
from dsprobe.facts.items import HAS_A, IS_A, OPPOSITE_OF, PART_OF, Fact, FactSet, Tally, Triple
from dsprobe.files import read_json_lines

URL = "https://aigame.s3-us-west-2.amazonaws.com/data/hypernyms/hypernyms_training_mix_short_train.jsonl.gz"
UNZIPPED_SHA256 = "0714902ade45ac66d4c10a79c4f080c5975c71a24edda8a64f31219b2491c2b6"

_RELATIONS = {
    "hypernym": IS_A,
    "/r/IsA": IS_A,
    "meronym": HAS_A,
    "/r/PartOf": PART_OF,
    "/r/CapableOf": "is capable of",
    "/r/Desires": "desires",
    "/r/Antonym": OPPOSITE_OF,
}
_ROLES = ("statement", "property", "implicit_rule")  # sub-statement, super-statement, class relation

# A row's triples by role, with None for one that the row calls false.
_Row = dict[str, Triple | None]


def download() -> Path:
    return cached_gzip(URL, UNZIPPED_SHA256, "Fetch the file some other way and give its path with --facts.")


def read(path: Path, tally: Tally) -> FactSet:
    rows: list[_Row] = []
    true_triples: set[Triple | None] = set()
    for number, record, _ in read_json_lines(path):
        try:
            metadata = record["metadata"]
            rows.append({role: _if_true(metadata[role]) for role in _ROLES if metadata.get(role)})
            true_triples.update(rows[-1].values(), _distractors(metadata))
        except (KeyError, TypeError, AttributeError) as error:
            raise UserError(
                f"{path}, line {number}, is not a Leap-of-Thought record ({type(error).__name__}: {error}). "
                "Give one of that set's hypernyms_*.jsonl.gz files with --facts."
            ) from error
    tally.note("rows", rows)
    rows = tally.keep("with all three triples", rows, lambda row: len(row) == len(_ROLES))
    facts = tally.note("true", [fact for fact in map(_inference, rows) if fact])
    return FactSet(facts, frozenset(filter(None, true_triples)), siblings_from_wordnet=True)


def _inference(row: _Row) -> Fact | None:
    """The row's fact, if its triples are true and the sub-statement follows from the other two."""
    sub, super_, class_relation = (row[role] for role in _ROLES)
    if not (sub and super_) or sub[1:] != super_[1:] or class_relation != (sub[0], IS_A, super_[0]):
        return None
    return Fact(sub[0], *super_)


def _distractors(metadata: dict[str, Any]) -> Iterator[Triple | None]:
    for triples in (metadata.get("distractors") or {}).values():
        yield from map(_if_true, triples or ())


def _if_true(triple: dict[str, str]) -> Triple | None:
    subject, ending = (" ".join(triple[part].split()) for part in ("subject", "object"))
    relation = _RELATIONS[triple["predicate"]]
    is_true = {"always true": True, "never true": False}[triple["validity"].lower()]
    return (subject, relation, ending) if is_true and subject and ending else None
