"""What each plot draws, read back from its axes."""

import io
import itertools

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.metrics import roc_auc_score

import gpuoutlier
from gpuoutlier import plot


@pytest.fixture
def ax():
    """Axes that must also render without a warning once the test has drawn on them."""
    figure = Figure(dpi=50)
    yield figure.add_subplot()
    figure.savefig(io.BytesIO(), format="png")


def cloud(size=300, columns=5):
    x = np.random.default_rng(0).normal(size=(size, columns))
    x[1, -1], x[2, 0] = 30, -30
    return x


@pytest.mark.parametrize(
    "scores",
    [
        np.linspace(-3, 1, 100),
        np.geomspace(1e-3, 1e12, 100),
        np.r_[np.zeros(60), np.geomspace(1, 1e5, 40)],
        np.ones(100),
        np.zeros(100),
    ],
    ids=["signed", "long tail", "zeros and a tail", "equal", "all zero"],
)
def test_the_histogram_counts_every_row_and_those_past_the_cut(ax, scores):
    plot.scores(np.r_[scores, np.nan], scores[-3], ax=ax)
    flagged = np.count_nonzero(scores >= scores[-3])
    assert [patch.get_data().values.sum() for patch in ax.patches] == [100, flagged]
    assert ax.get_legend().get_texts()[0].get_text().endswith(f"{flagged} rows")


@pytest.mark.parametrize("size", [300, 20_000])
def test_the_projection_shows_marked_rows_apart_from_the_rest(ax, size):
    plot.projection(cloud(size), [1, 2], ax=ax)
    marks = ax.collections[-1].get_offsets()
    assert np.linalg.norm(marks, axis=1).min() > 28
    assert [label.get_text() for label in ax.texts] == ["1", "2"]
    drawn = len(ax.collections[0].get_offsets()) if size == 300 else ax.images[0].get_array().sum()
    assert drawn == size
    assert len(ax.images) == (size > 300)


def test_the_projection_takes_named_columns_and_a_frames_labels(ax):
    frame = pd.DataFrame(cloud(), columns=list("abcde")).rename(index="r{}".format)
    plot.projection(frame, gpuoutlier.top(frame, 2), columns=["e", "a"], ax=ax)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("e", "a")
    assert {label.get_text(): label.xy for label in ax.texts} == {
        row: tuple(frame.loc[row, ["e", "a"]]) for row in ("r1", "r2")
    }


@pytest.mark.parametrize(
    "x",
    [cloud(columns=1), cloud(columns=2), np.ones((6000, 3)), np.eye(3)[:1]],
    ids=["1", "2", "constant", "one row"],
)
def test_the_projection_copes_with_flat_data(ax, x):
    plot.projection(x, [0], scale="robust", ax=ax)
    assert np.isfinite(ax.collections[-1].get_offsets()).all()


def test_labels_do_not_cover_each_other(ax):
    plot.projection(cloud(), range(100, 130), ax=ax)
    ax.figure.draw_without_rendering()
    boxes = [label.get_bbox_patch().get_window_extent().padded(-1) for label in ax.texts]
    assert len(boxes) > 15
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))


def test_an_explanation_is_drawn_largest_share_first(ax):
    why = gpuoutlier.explain(pd.DataFrame(cloud(), columns=list("abcde")), [2, 1])
    plot.explanation(why, 1, most=3, ax=ax)
    assert ax.get_yticklabels()[0].get_text() == "e"
    assert [bar.get_width() for bar in ax.patches] == sorted(why.shares[1], reverse=True)[:3]
    assert ax.texts[0].get_text().startswith("30 (neighbours ")


def test_names_are_never_typeset(ax):
    name = r"$\nosuch{$ \$ _"
    frame = pd.DataFrame(cloud(columns=2), columns=[name, "$a^$"], index=[name] * 300)
    plot.explanation(gpuoutlier.explain(frame, 1), ax=ax)
    other = plot.projection(frame, [1], ax=ax.figure.add_subplot())
    for label in (*ax.get_yticklabels(), other.xaxis.label, other.yaxis.label, *other.texts):
        assert label.get_text().count("$") == label.get_text().count(r"\$") > 0


def test_auc_equals_scikit_learns_with_ties(ax):
    random = np.random.default_rng(0)
    x, y = random.integers(0, 9, (200, 2)), random.random(200) < 0.2
    plot.auc(gpuoutlier.neighbors(x, 12), y, ["kth", "knnlof"], [1, 4, 12], ax=ax)
    assert [list(line.get_xdata()) for line in ax.lines] == [[1, 4, 12], [4, 12]]
    for line in ax.lines:
        expected = [roc_auc_score(y, gpuoutlier.score(x, line.get_label(), k)) for k in line.get_xdata()]
        np.testing.assert_allclose(line.get_ydata(), expected)


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda ax: plot.scores([np.nan], ax=ax), "no finite value"),
        (lambda ax: plot.scores(cloud(), ax=ax), "one value for each row"),
        (lambda ax: plot.projection(cloud(), [1], ["a", "b"], ax=ax), "2 labels for 1 rows"),
        (lambda ax: plot.projection(cloud(), columns=[0, 9], ax=ax), "two of 0, 1"),
        (lambda ax: plot.explanation(gpuoutlier.explain(cloud(), 1), 1, ax=ax), "has 1 row"),
        (lambda ax: plot.auc(cloud(), [0, 1], ax=ax), "takes a graph"),
        (lambda ax: plot.auc(gpuoutlier.neighbors(cloud()), [-1, 1], ax=ax), "1 for outliers"),
        (lambda ax: plot.auc(gpuoutlier.neighbors(cloud()), [0, 1], ax=ax), "2 labels for 300"),
    ],
)
def test_wrong_arguments_are_refused(draw, message):
    with pytest.raises((ValueError, TypeError), match=message):
        draw(Figure().add_subplot())
