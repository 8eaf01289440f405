"""Statements as token ids, with the object masked."""

from dataclasses import dataclass

from transformers import PreTrainedTokenizerBase

from dsprobe.errors import UserError
from dsprobe.facts.wording import Statement, sentence


@dataclass(frozen=True)
class Cloze:
    tokens: tuple[int, ...]
    position: int
    correct: int
    control: int


def mask_object(
    tokenizer: PreTrainedTokenizerBase, opening: str, word: str
) -> tuple[tuple[int, ...], int, int] | None:
    """(masked tokens, position, the word's token), if the word is one known piece in its sentence."""
    encoded = tokenizer(sentence(opening, word), return_offsets_mapping=True, split_special_tokens=True)
    start, end = len(opening) + 1, len(opening) + 1 + len(word)
    tokens, spans = list(encoded["input_ids"]), encoded["offset_mapping"]
    places = [place for place, (first, last) in enumerate(spans) if first < end and last > start]
    if len(places) != 1 or spans[places[0]][1] != end or tokens[places[0]] == tokenizer.unk_token_id:
        return None
    position = places[0]
    piece, tokens[position] = tokens[position], tokenizer.mask_token_id
    return tuple(tokens), position, piece


def make_cloze(tokenizer: PreTrainedTokenizerBase, statement: Statement) -> Cloze:
    correct = mask_object(tokenizer, statement.opening, statement.correct)
    control = mask_object(tokenizer, statement.opening, statement.control)
    if correct is None or control is None or correct[0] != control[0]:
        raise UserError(
            f'"{statement.prompt}" cannot be scored: {statement.correct} and {statement.control} must each '
            "be one piece of the model's vocabulary. Start a new experiment with --name."
        )
    return Cloze(*correct, control=control[2])
