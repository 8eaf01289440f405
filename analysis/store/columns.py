"""The columns of a run's tables, and the values that they take."""

MASK = "[MASK]"

KINDS = ("super", "sub", "class")
VALIDITY_PREMISE = "sibling"
TRANSFER_PREMISES = ("novel", "novel_other")
TRANSFER_HYPOTHESES = ("novel_member", "novel_outsider")
TARGETS = ("correct", "control")
SCORING_POINTS = ("prior", "sham", "posterior")
FEWEST_CLASSES = 5  # for an interval

# cooccurrence.csv has WORD_count for each of these words, and FIRST_with_SECOND for each pair.
COUNTED_WORDS = ("member", "category", "object", "control")
COUNTED_PAIRS = (("member", "object"), ("member", "control"), ("category", "object"), ("member", "category"))

# Arrow's type names, in the order of the file.
OBSERVATION_COLUMNS = {
    "model": "string",
    "step": "int64",
    "optimizer_state": "string",
    "trial": "int64",
    "background": "int64",
    "item": "int64",
    "category": "string",
    "relation": "string",
    "premise": "string",
    "hypothesis": "string",
    "target": "string",
    "prompt": "string",
    "object": "string",
    **{f"{point}_logp": "float64" for point in SCORING_POINTS},
    **{f"{point}_rank": "float64" for point in SCORING_POINTS},
    "other_category": "string",
}
