"""The columns of a run's tables, and the values that they take."""

MASK = "[MASK]"  # in a prompt, the place of the whole object

# An item's statements: "A bird can fly", "A robin can fly" and "A robin is a bird".
KINDS = ("super", "sub", "class")
VALIDITY_PREMISE = "sibling"  # the super-statement, said of a sibling of the class
# A new object, taught of the item's class or of an unrelated one, and asked of a member of each.
TRANSFER_PREMISES = ("novel", "novel_other")
TRANSFER_HYPOTHESES = ("novel_member", "novel_outsider")
TARGETS = ("correct", "control")
SCORING_POINTS = ("prior", "sham", "posterior")  # before the update, after the sham, after the real one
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
