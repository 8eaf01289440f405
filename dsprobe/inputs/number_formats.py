"""What a spreadsheet shows for a number, under the formats that leave no doubt about it."""

import datetime
import re
from decimal import ROUND_HALF_UP, Decimal, localcontext
from typing import Any

_TOKEN = re.compile(
    r"""
      (?P<digits> [\#0][\#0,]* (?:\.[\#0]+)? )
    | "(?P<quoted> [^"]* )"
    | \\(?P<escaped> . )
    | \[\$(?P<currency> [^\]-]* ) [^\]]* \]
    | (?P<plain> [-+()%$ ] | [^\x00-\x7f] )
    | (?P<unseen> [_*]. | \[(?i:black|blue|cyan|green|magenta|red|white|yellow|color\ ?\d+)\] )
    | (?P<other> . )
    """,
    re.VERBOSE,
)
_WIDEST_GENERAL = 11  # characters that a number without a format is shown in


def shown(value: Any, number_format: str) -> str | None:
    """The text of a number or a date in an English locale, such as "50%", "$5.00" or "007".

    None for fractions, exponents, conditions, times and any date but yyyy-mm-dd. Most of those depend on the
    reader's locale, or are what a spreadsheet made of something else that was typed, such as 1/2.
    """
    if isinstance(value, datetime.date):
        is_iso = number_format.lower().replace("\\", "").removesuffix(";@") == "yyyy-mm-dd"
        return f"{value:%Y-%m-%d}" if is_iso else None
    if not isinstance(value, int | float):
        return None
    number = Decimal(f"{value:.15g}")  # A spreadsheet keeps 15 digits, so 0.1 + 0.2 is 0.3.
    if number_format.lower() in ("general", "@"):
        short = f"{number:f}"
        return short if len(short) <= _WIDEST_GENERAL else str(int(value) if value % 1 == 0 else value)

    # The sections are for positive numbers, negative ones and zero. A negative one writes its own sign.
    sections = [section for section in number_format.split(";") if section != "@"]
    if number < 0 and len(sections) > 1:
        return _in_section(-number, sections[1])
    text = _in_section(abs(number), sections[2] if number == 0 and len(sections) > 2 else sections[0])
    return f"-{text}" if text and number < 0 else text


def _in_section(number: Decimal, section: str) -> str | None:
    tokens = [(token.lastgroup, token[token.lastgroup or 0]) for token in _TOKEN.finditer(section)]
    kinds = [kind for kind, _ in tokens]
    if "other" in kinds or kinds.count("digits") != 1:
        return None
    number *= 100 ** tokens.count(("plain", "%"))
    parts = []
    for kind, text in tokens:
        if kind == "digits":
            if text.partition(".")[0].endswith(","):  # In thousands.
                return None
            parts.append(_digits(number, text))
        elif kind != "unseen":
            parts.append(text)
    return "".join(parts)


def _digits(number: Decimal, pattern: str) -> str:
    """Under a pattern such as #,##0.00, where 0 is a digit that is always shown and # one that may be."""
    whole_pattern, point, decimals_pattern = pattern.partition(".")
    with localcontext(rounding=ROUND_HALF_UP):
        whole, _, decimals = f"{number:.{len(decimals_pattern)}f}".partition(".")
    whole = whole.lstrip("0").zfill(whole_pattern.count("0"))
    if "," in whole_pattern:
        whole = re.sub(r"(?<=\d)(?=(\d{3})+$)", ",", whole)
    return whole + point + decimals.rstrip("0").ljust(decimals_pattern.count("0"), "0")
