"""How files spell numbers and missing values. The patterns mean the same to Python and to DuckDB."""

import re

SPACES = " \t\u00a0\u2009\u202f"
MISSING = frozenset(
    {
        "",
        "-",
        "--",
        ".",
        "?",
        "\u2013",
        "\u2014",
        "na",
        "n/a",
        "n.a.",
        "<na>",
        "nan",
        "-nan",
        "null",
        "none",
        r"\n",
    }
    | {"inf", "+inf", "-inf", "infinity", "+infinity", "-infinity"}
    | {"#n/a", "#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!"}
)


def digits(decimal: str) -> str:
    """A number without its sign. The other mark, a space or an apostrophe may group its thousands."""
    group = f"[{',' if decimal == '.' else '.'}'\u2019{SPACES}]"
    whole = f"(?:[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+|[0-9]+)"
    return f"(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?"


def number(decimal: str) -> str:
    """A number, perhaps with a currency or percent sign. Its minus may trail it, or be brackets."""
    gap, unit, sign = f"[{SPACES}]*", "[$€£¥%]", "[-+\u2212]"
    amount = f"(?:{unit}{gap})?{digits(decimal)}(?:{gap}{unit})?"
    return rf"{gap}(?:{sign}?{amount}|{unit}{gap}{sign}{digits(decimal)}|{amount}-|\({amount}\)){gap}"


NEGATIVE = f"^[^0-9]*[-(\u2212]|-[{SPACES}]*$"
# The unit after a number, as in 12 kg or 21°C. A letter that touches a number, as in 12B, is rather a code.
UNIT = re.compile(r"\s*[-+\u2212]?[0-9][0-9.,]*(\s+[^\W\d][\w/]{0,7}|\s*°\w?)\s*")
_NUMBER = re.compile(f"{number('.')}|{number(',')}")


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def is_word(cell: str) -> bool:
    """Whether a cell is neither a number nor missing."""
    return cell.strip().lower() not in MISSING and not is_number(cell)
