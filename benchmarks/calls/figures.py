"""The calls that draw. Each figure is rendered as a PNG, since that is most of its cost."""

from collections.abc import Callable
from dataclasses import replace
from io import BytesIO
from typing import Any

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

import taskorder as to

from . import by_pandas
from .case import Case, Inputs
from .models import FINISHED, JOBS
from .tables import SAMPLES, TRIALS, square


def _rendered(ax: Axes) -> None:
    ax.figure.savefig(BytesIO(), format="png")
    plt.close(ax.figure)


def _axes() -> Axes:
    return plt.subplots(layout="constrained")[1]


def _lines(table: pd.DataFrame) -> Axes:
    return table.plot(ax=_axes(), marker="o", xlabel="stage", ylabel="score")


def _heat_map(table: pd.DataFrame) -> Axes:
    ax = _axes()
    ax.figure.colorbar(ax.imshow(table), label="value")
    ax.set_xticks(range(table.shape[1]), table.columns, rotation=90)
    ax.set_yticks(range(len(table)), table.index)
    return ax


def _graph(table: pd.DataFrame) -> Axes:
    ax = _axes()
    graph = nx.from_pandas_adjacency(table)
    weights = [weight for *_, weight in graph.edges(data="weight")]
    nx.draw_circular(graph, ax=ax, with_labels=True, edge_color=weights)
    ax.figure.colorbar(plt.cm.ScalarMappable(), ax=ax)
    return ax


def _dots(runs: pd.DataFrame, x: str, y: str) -> Axes:
    ax = _axes()
    ax.plot(runs[x], runs[y], "o", label="runs")
    ax.set(xlabel=x, ylabel=y)
    ax.legend()
    return ax


def _ranked(runs: pd.DataFrame) -> Axes:
    ranks = by_pandas.by_order(runs)["mean"].rank()
    ax = _dots(runs.assign(rank=runs["order"].map(ranks)), "forgetting", "rank")
    if len(ranks) <= 30:
        ax.set_yticks(ranks, ranks.index)
    return ax


def _interval(pair: np.ndarray) -> Axes:
    gaps = pair[0] - pair[1]
    ax = _axes()
    ax.errorbar(gaps.mean(), 0, xerr=2 * gaps.std() / np.sqrt(len(gaps)), fmt="o")
    return ax


def _examples(task: to.Task) -> Axes:
    ax = _axes()
    for number, image in enumerate(task.train[0][:16]):
        row, column = divmod(number, 8)
        ax.imshow(image[0], cmap="gray", extent=(column, column + 0.9, row, row + 0.9))
    ax.set(xlim=(0, 8), ylim=(0, 2))
    return ax


def _page(runs: pd.DataFrame) -> None:
    for table in by_pandas.summary(runs)[1:]:
        table.to_html()
    _rendered(_ranked(runs))
    _rendered(_heat_map(by_pandas.by_position(runs)))


LABELS = "It fits the figure to its labels, and looks for a font for each."


def _drawn(
    call: str,
    inputs: Inputs,
    ours: Callable[[Any], Axes],
    peer: Callable[[Any], Axes],
    about: str,
    extra: str = LABELS,
) -> Case:
    return Case(call, inputs, lambda x: _rendered(ours(x)), lambda x: _rendered(peer(x)), about, extra)


SQUARES = Inputs(square, {"5 tasks": 5, "30 tasks": 30})

CASES = [
    _drawn(
        "plot_accuracy",
        SQUARES,
        lambda x: to.plots.plot_accuracy(x.table),
        lambda x: _lines(x.table),
        "pandas' plot",
        "It names every stage, and draws each task as two lines, before and after it is trained.",
    ),
    _drawn(
        "plot_distances",
        SQUARES,
        lambda x: to.plots.plot_distances(x.table),
        lambda x: _heat_map(x.table),
        "imshow",
    ),
    _drawn(
        "plot_graph",
        SQUARES,
        lambda x: to.plots.plot_graph(x.table),
        lambda x: _graph(x.table),
        "networkx, with no arrows",
        "It draws an arc and an arrowhead for each direction.",
    ),
    _drawn(
        "plot_orders",
        TRIALS,
        lambda x: to.plots.plot_orders(x.runs),
        lambda x: _dots(x.runs, "forgetting", "average_accuracy"),
        "matplotlib",
    ),
    _drawn(
        "Route.plot",
        SQUARES,
        lambda x: to.Route(tuple(x.names), 1, True, "max", x.table).plot(),
        lambda x: _graph(x.table),
        "networkx, with no arrows",
        "It draws arcs with arrowheads, and the path.",
    ),
    _drawn(
        "Comparison.plot", SAMPLES, lambda x: to.stats.compare(*x, paired=True).plot(), _interval, "errorbar"
    ),
    _drawn("GratingTask.plot", JOBS, lambda x: x.tasks[0].plot(), lambda x: _examples(x.tasks[0]), "imshow"),
    _drawn("Run.plot", FINISHED, lambda x: x.run.plot(), lambda x: _lines(x.run.scores), "pandas' plot"),
    _drawn("Best.plot", FINISHED, lambda x: x.best.plot(), lambda x: _lines(x.run.scores), "pandas' plot"),
    _drawn(
        "Plan.plot",
        FINISHED,
        lambda x: x.plan.plot(),
        lambda x: _graph(x.plan.distances),
        "networkx, with no arrows",
        "It draws arcs with arrowheads and the path, and may need a logarithmic colour bar.",
    ),
    _drawn("Audit.plot", TRIALS, lambda x: x.audit.plot(), lambda x: _ranked(x.runs), "matplotlib"),
    _drawn(
        "Audit.plot_positions",
        TRIALS,
        lambda x: x.audit.plot_positions(),
        lambda x: _heat_map(by_pandas.by_position(x.runs)),
        "a pivot and imshow",
        "It adds an axis for each position's share of the variation.",
    ),
    _drawn(
        "Ranking.plot",
        TRIALS,
        lambda x: x.ranking.plot(),
        lambda x: _lines(x.learners.pivot_table("average_accuracy", "order", "learner")),
        "a pivot and pandas' plot",
    ),
    Case(
        "Audit.to_html",
        TRIALS,
        lambda x: replace(x.audit).to_html(),
        lambda x: _page(x.runs),
        "pandas' to_html, and two figures",
        "It also writes the verdict and the tests, and crops each figure to its labels.",
    ),
]
