"""Values and small tables for people to read. Text from the data stays text."""

import html
import math
import re
from collections.abc import Collection, Sequence

# Control characters drive a terminal, and the direction marks reorder the text that follows them.
CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(value: object, most: int | None = None) -> str:
    """One line of at most ``most`` characters, with control characters spelt out."""
    text = CONTROLS.sub(lambda found: ascii(found[0])[1:-1], str(value))
    return text if most is None or len(text) <= most else text[: most - 3] + "..."


def number(value: float, beside: float | None = None) -> str:
    """Four significant digits, or as many as show how ``value`` differs from the one ``beside`` it."""
    if value == 0 or not math.isfinite(value):
        return f"{value + 0.0:g}"
    size = math.floor(math.log10(abs(value)))
    digits = max(4, size + 1 if size < 15 else 0)
    if beside is not None and 0 < (gap := abs(value - beside)) < math.inf:
        digits = max(digits, size - math.floor(math.log10(gap)) + 2)
    return f"{value:.{min(digits, 17)}g}"


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'s' * (amount != 1)}"


def some(items: Sequence[str], most: int = 12) -> str:
    """A list in prose, cut short if it is long."""
    rest = len(items) - most
    return ", ".join(items) if rest <= 1 else f"{', '.join(items[:most])} and {rest:,} more"


def plain_table(header: Sequence[str], rows: Sequence[Sequence[str]], left: Collection[int]) -> str:
    """Aligned lines. Columns are set to the right, except those in ``left``."""
    lines = [[printable(cell, 48) for cell in line] for line in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join(
            (str.ljust if i in left else str.rjust)(cell, widths[i]) for i, cell in enumerate(line)
        ).rstrip()
        for line in lines
    )


def html_table(header: Sequence[str], rows: Sequence[Sequence[str]], left: Collection[int]) -> str:
    """``plain_table`` for a page. The class keeps a notebook from typesetting text between dollar signs."""

    def line(cells: Sequence[str], tag: str) -> str:
        sides = ("left" if i in left else "right" for i in range(len(cells)))
        tagged = (
            f'<{tag} style="text-align: {side}">{markup_free(cell)}</{tag}>'
            for side, cell in zip(sides, cells, strict=True)
        )
        return f"<tr>{''.join(tagged)}</tr>\n"

    return (
        f'<table class="tex2jax_ignore mathjax_ignore">\n<thead>{line(header, "th")}</thead>\n'
        f"<tbody>\n{''.join(line(cells, 'td') for cells in rows)}</tbody>\n</table>"
    )


def markup_free(value: object) -> str:
    return html.escape(printable(value))
