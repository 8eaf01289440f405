"""Where sentences end."""
# ruff: noqa: RUF001

import random

import pytest

from dsprobe.corpus.sentences import line_splitter, train_splitter

ENDINGS = {
    "words": ["is a bird", "can fly", "can dig", "has a fin", "lives in a den", "is a mammal"],
    "names": ["lives in Rome", "lives in Oslo", "knows Ann", "knows Bob"],
    "numbers": [f"is {age}" for age in range(2, 40)],
}


def templated(endings=ENDINGS["words"], count=1200):
    draw = random.Random(0).choice
    return [f"The {draw(['otter', 'heron', 'pike', 'moth'])} {draw(endings)}." for _ in range(count)]


def split(*documents):
    splitter = train_splitter(documents)
    return [sentence.strip() for document in documents for sentence in splitter(document)]


@pytest.mark.parametrize(
    "text", ["Lee et al. agree, e.g. here.", ". a", "", "...", "a.", "Hard\nwrapped.\n\nTitle", "。a。 」b"]
)
def test_splitting_loses_no_text(text):
    assert "".join(train_splitter([text])(text)) == " ".join(text.split())


def test_only_a_blank_line_forces_a_break():
    assert split("Title\n\nIt is\nwrapped. Yes.") == ["Title", "It is wrapped.", "Yes."]


def test_each_line_can_be_a_sentence():
    assert line_splitter()("a b. c\r\n d\n\ne\n") == ["a b. c", " d", " e"]


@pytest.mark.parametrize("case", [str, str.lower])
@pytest.mark.parametrize("per_document", [6, 1200])
@pytest.mark.parametrize("kind", ["words", "names"])
def test_the_objects_of_templates_are_not_abbreviations(kind, per_document, case):
    sentences = [case(sentence) for sentence in templated(ENDINGS[kind])]
    documents = [" ".join(sentences[n : n + per_document]) for n in range(0, 1200, per_document)]
    assert split(*documents) == sentences


def test_a_number_can_end_the_sentences_of_templates():
    sentences = templated(ENDINGS["numbers"])
    assert split(" ".join(sentences)) == sentences


def test_true_abbreviations_survive_among_templates():
    sentences = templated(["can fly", "is a bird", "met Dr. Lee there", "is approx. two", "is in fig. 3 too"])
    assert split(" ".join(sentences)) == sentences


def test_prose_keeps_a_rare_abbreviation_before_names():
    prose = [f"Then came day number{n}." for n in range(400)] + ["We met Sgt. Lee there."] * 8
    assert split(" ".join(prose)) == prose


@pytest.mark.parametrize(
    "sentences",
    [
        ["猫看见了花。", "狗呢？", "他说：“好！”", "价格是３．５元。", "对吗?", "对。"],
        ["「鳥は飛ぶ。」", "魚は泳ぐ！？", "そうだ．"],
        ["पक्षी उड़ता है।", " मछली तैरती है॥", " ठीक है।"],
        ["هل يطير؟", " پرندہ اڑتا ہے۔", " نعم."],
        ["Թռչունը թռչում է։", " ወፍ ትበራለች።", " ငှက်ပျံသည်။", " បក្សីហើរ។", " བྱ་འཕུར།"],
    ],
    ids=["Chinese", "Japanese", "Hindi", "Arabic and Urdu", "others"],
)
def test_every_script_has_its_full_stops(sentences):
    text = "".join(sentences)
    assert train_splitter([text])(text) == sentences
