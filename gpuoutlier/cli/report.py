"""One HTML page with the top rows and their plots. It loads nothing and runs nothing."""

import base64
import dataclasses
import functools
import io
import warnings
from collections.abc import Callable, Collection, Sequence

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .. import __version__, plot, text
from ..arrays import Array
from ..explanation import Explanation
from ..text import markup_free
from .task import Task

MOST_CHARTS = 6
POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #22272e; background: white; }
main { max-width: 1100px; margin: 2em auto; padding: 0 1em; overflow-wrap: anywhere; }
h1 { font-size: 1.6em; } h2 { font-size: 1.2em; margin: 1.8em 0 0.4em; }
p, figcaption, footer { color: #57606a; margin: 0.3em 0 0.8em; } figcaption, footer { font-size: 0.9em; }
.notes { white-space: pre-wrap; line-height: 1.6; }
.plots { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(440px, 100%), 1fr)); gap: 0 2em; }
figure { margin: 1em 0 0; break-inside: avoid; } img { width: 100%; }
.table { overflow-x: auto; } table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: 0.2em 0.9em; white-space: nowrap; } th { border-bottom: 2px solid #22272e; }
tr:has(td:first-child:not(:empty)) { border-top: 1px solid #d8dee4; } td:nth-child(2) { font-weight: 600; }
footer { margin-top: 3em; }
"""


def page(
    task: Task,
    every: Array,
    why: Explanation,
    table: tuple[Sequence[str], Sequence[Sequence[str]], Collection[int]],
) -> str:
    data, labels = task.data, task.data.labels(why.rows)
    title = markup_free(f"The {text.count(len(why), 'most outlying row')} of {data.source.name}")
    scores = every[why.rows]
    named = dataclasses.replace(why, labels=[
        f"{rank}. {data.label_name} {label}, score {text.number(score)}"
        for rank, (label, score) in enumerate(zip(labels, scores, strict=True), 1)
    ])  # fmt: skip
    view = {"names": data.names, "scale": task.shared["scale"]}
    if task.options.metric == "haversine":
        view["columns"] = data.names[::-1]
    overview = [
        _figure(
            lambda ax: plot.scores(every, scores.min(), ax=ax),
            4.2,
            "Every row's score. The listed rows are red.",
        ),
        _figure(
            lambda ax: plot.projection(data.values, why.rows, labels, ax=ax, **view),
            4.2,
            "All rows on a plane. A listed row that seems to lie inside stands out in another direction.",
        ),
    ]
    height = 1.2 + 0.3 * max(3, min(len(data.names), 6))
    charts = [
        _figure(functools.partial(_chart, named, i), height, None, f"The columns' shares for {labels[i]}")
        for i in range(min(len(why), MOST_CHARTS))
    ]
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{POLICY}">
<title>{title}</title>
<style>{STYLE}</style>
</head>
<body><main>
<h1>{title}</h1>
<p class="notes">{"<br>".join(map(markup_free, task.notes))}</p>
<div class="plots">{"".join(overview)}</div>
<h2>The rows</h2>
<p>A higher score is more outlying. A column's share is its part of the row's distance to its neighbours,
and the last figure is their median in that column.</p>
<div class="table">{text.html_table(*table)}</div>
<h2>The first {text.count(len(charts), "row")}, column by column</h2>
<div class="plots">{"".join(charts)}</div>
<footer>Made by gpuoutlier {__version__}</footer>
</main></body>
</html>
"""


def _chart(why: Explanation, i: int, ax: Axes) -> Axes:
    return plot.explanation(why, i, most=6, ax=ax)


def _figure(draw: Callable[[Axes], Axes], height: float, caption: str | None, description: str = "") -> str:
    """A plot as a picture inside the page. The user's own Matplotlib settings might ask for TeX."""
    with matplotlib.style.context("default"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser draws the text with its own fonts
        matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "gpuoutlier"})
        figure, picture = Figure((6.2, height), layout="constrained"), io.BytesIO()
        draw(figure.add_subplot())
        figure.savefig(
            picture, format="svg", dpi=160, metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
        )
    source = f"data:image/svg+xml;base64,{base64.b64encode(picture.getvalue()).decode()}"
    below = f"<figcaption>{markup_free(caption)}</figcaption>" if caption else ""
    return f'\n<figure><img alt="{markup_free(caption or description)}" src="{source}">{below}</figure>'
