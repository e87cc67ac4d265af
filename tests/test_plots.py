"""Every figure keeps awkward names distinct and literal, reads on a dark background, and colours tasks by name."""

import html
import json
import pickle
import re
from functools import cache, partial
from itertools import combinations, permutations
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from IPython.core.formatters import DisplayFormatter
from matplotlib.collections import LineCollection
from matplotlib.colors import to_hex, to_rgb
from matplotlib.font_manager import fontManager
from matplotlib.lines import Line2D
from matplotlib.text import Text

import taskorder as to
from taskorder.findings import Findings
from taskorder.plots import plot_accuracy, plot_distances, plot_graph, plot_orders
from taskorder.stats import compare
from taskorder.verdict import verdict

# Matplotlib warns of each box that it draws, and of axes that collapse.
pytestmark = pytest.mark.filterwarnings("error::UserWarning")

PLAIN = ("cats", "dogs", "owls")
NAMES = {
    "long": (
        "customer reviews of kitchen appliances 1",
        "customer reviews of kitchen appliances 2",
        "customer reviews of outdoor appliances 2",
    ),
    "non-Latin": ("手写数字识别", "猫と犬の分類", "שלום"),
    "markup": (r"$\nope$", "_from $5 to $9", "<b>x</b>"),
}
LEARNER = to.Learner(partial(to.relu_net, width=8), steps=10, lr=0.05, batch_size=32)


@pytest.fixture(autouse=True)
def _only_matplotlibs_fonts(monkeypatch, caplog):
    own = [font for font in fontManager.ttflist if font.fname.startswith(matplotlib.get_data_path())]
    monkeypatch.setattr(fontManager, "ttflist", own)
    yield
    plt.close("all")
    assert [record.message for record in caplog.get_records("call") if record.levelname == "WARNING"] == []


@cache
def tasks_named(names):
    tasks = to.grating_tasks(len(names), n_train=210, n_val=50)
    return [to.Task(name, task.train, task.val) for name, task in zip(names, tasks, strict=True)]


@cache
def searched(names):
    best = to.train_best(LEARNER, tasks_named(names), budget=4, methods=[None], merge=True, n_jobs=1)
    return best, to.train_jointly(LEARNER, tasks_named(names))


def table(names):
    return pd.DataFrame(np.random.default_rng(0).uniform(0.1, 1, (len(names), len(names))), names, names)


def runs(names, learners=("only",)):
    rows = [(each, order, seed) for each in learners for order in permutations(names) for seed in range(2)]
    scores = np.random.default_rng(0).random((2, len(rows)))
    frame = pd.DataFrame(rows, columns=["learner", "order", "seed"])
    return frame.assign(forgetting=scores[0], average_accuracy=scores[1])


@cache
def audited(names):
    return to.audit_runs(runs(names), order=names)


FIGURES = {
    "run": lambda names, ax: to.train(LEARNER, tasks_named(names)).plot(ax),
    "heat map": lambda names, ax: plot_distances(table(names), ax=ax),
    "route": lambda names, ax: to.best_path(table(names)).plot(ax),
    "plan by distances": lambda names, ax: to.Plan(names, "periphery", 0, "", table(names)).plot(ax),
    "bare plan": lambda names, ax: to.Plan(names, "random", 0, "").plot(ax),
    "orders": lambda names, ax: plot_orders(
        runs(PLAIN),
        {name: runs(PLAIN)[i : i + 1] for i, name in enumerate(names)},
        joint=searched(PLAIN)[1],
        ax=ax,
    ),
    "audit": lambda names, ax: audited(names).plot(ax),
    "positions": lambda names, ax: audited(names).plot_positions(ax),
    "ranking": lambda names, ax: to.audit_runs(runs(PLAIN, names)).plot(ax),
    "best": lambda names, ax: searched(names)[0].plot(ax, joint=searched(names)[1]),
}


@cache
def measured():
    return Findings.load(Path(__file__).parents[1] / "nbs" / "results")


# These show no name of the user's.
OTHER_FIGURES = {
    "comparison": lambda: compare([1, 2, 4], [0, 1, 1], paired=False).plot().figure,
    "rehearsed plan": lambda: (
        to.choose_order(LEARNER, tasks_named(PLAIN), "rehearsal", n_jobs=1).plot().figure
    ),
    "verdict": lambda: verdict(measured().select("mnist", "cifar10")).plot().figure,
    **{f"figure {n}": partial(lambda n: measured().figure(n), n) for n in ["1", "2a", "3", "4", "5a", "6"]},
}


def texts(figure):
    figure.draw_without_rendering()
    return [text for text in figure.findobj(Text) if text.get_visible() and text.get_text()]


def html_key(page):
    "The labels of the key under a picture, by name."
    lines = re.findall(r"<div>(.*?): (.*?)</div>", page.partition("<strong>Key</strong>")[2])
    return {html.unescape(name): html.unescape(label) for label, name in lines}


def labels_in(figure, names):
    "What a reader would take to stand for each name, from the figure and what a notebook shows with it."
    shown = [text.get_text() for text in texts(figure)]
    pairs = [line.split(" = ") for text in shown for line in text.replace("\n    ", " ").splitlines()]
    key = {pair[1]: pair[0] for pair in pairs if len(pair) == 2}
    key |= html_key(DisplayFormatter().format(figure)[0].get("text/html", ""))
    labels = [key.get(name, name) for name in names]
    assert set(labels) <= {word for text in shown for word in text.split(" → ")}
    return labels


def overflow(figure):
    "The most inches by which something sticks out of the figure, and is cut off when it is saved."
    inches = figure.get_tightbbox()
    return -min(*inches.min, *(figure.get_size_inches() - inches.max))


def contrast(one, other):
    "The contrast ratio of the Web Content Accessibility Guidelines."
    channels = np.array([to_rgb(one), to_rgb(other)])
    linear = np.where(channels <= 0.04045, channels / 12.92, ((channels + 0.055) / 1.055) ** 2.4)
    dark, light = sorted(linear @ [0.2126, 0.7152, 0.0722])
    return (light + 0.05) / (dark + 0.05)


@pytest.mark.parametrize("kind", NAMES)
@pytest.mark.parametrize("plot", FIGURES)
def test_names_are_told_apart_and_nothing_is_squeezed_out(plot, kind):
    ax = FIGURES[plot](NAMES[kind], None)
    figure = ax.figure
    labels = labels_in(figure, NAMES[kind])
    assert len(set(labels)) == 3 and max(map(len, labels)) <= 30
    if kind == "markup":
        assert labels == list(NAMES[kind])
        assert not any(text.get_parse_math() for text in texts(figure) if "$" in text.get_text())
    assert ax.bbox.width / figure.dpi > 2 and ax.bbox.height / figure.dpi > 0.6 and overflow(figure) < 0.05


@pytest.mark.parametrize("plot", FIGURES)
def test_the_callers_axes_are_used_and_keep_their_size(plot):
    figure, ax = plt.subplots(figsize=(7, 4.5), layout="constrained")
    assert FIGURES[plot](NAMES["long"], ax) is ax
    assert len(set(labels_in(figure, NAMES["long"]))) == 3
    assert list(figure.get_size_inches()) == [7, 4.5] and plt.get_fignums() == [figure.number]


def test_a_key_with_no_room_is_still_in_the_notebook_and_is_cleared_with_its_axes():
    figure, ax = plt.subplots(figsize=(5, 1.8))
    plot_accuracy(table(NAMES["long"]), ax=ax)
    assert not any(" = " in text.get_text() for text in texts(figure))
    assert set(html_key(pickle.loads(pickle.dumps(figure))._repr_html_())) == set(NAMES["long"])
    ax.clear()
    assert html_key(figure._repr_html_()) == {}


def test_two_panels_share_one_key():
    figure, (left, right) = plt.subplots(1, 2, figsize=(12, 5))
    plot_distances(table(NAMES["long"]), ax=left)
    plot_graph(table(NAMES["long"]), ax=right)
    assert sum(" = " in text.get_text() for text in texts(figure)) == 1


def test_names_that_sound_or_look_alike_stay_apart():
    names = ("他", "她", "Ta")
    assert len(set(labels_in(plot_distances(table(names)).figure, names))) == 3
    ax = plot_distances(table(["a", "a ", "a\n", "\ue000", "\ue001"]))
    assert texts(ax.figure) and len({label.get_text().strip() for label in ax.get_xticklabels()}) == 5


def test_a_report_has_the_key_as_text():
    names = (*NAMES["non-Latin"][:2], "<b>犬")
    page = audited(names).to_html()
    assert set(html_key(page)) >= set(names) and "<b>" not in page


def test_right_to_left_names_do_not_reverse_an_order():
    names = ("אחד", "שתיים", "שלוש")
    ax = audited(names).plot()
    letters = dict(zip(names, labels_in(ax.figure, names), strict=True))
    shown = [label.get_text() for label in ax.get_yticklabels()]
    assert shown[0].replace(" → ", "").isascii()
    assert shown == [" → ".join(map(letters.get, order)) for order in audited(names).orders["order"]]


@pytest.mark.parametrize("weight", [400, 500])
def test_an_installed_font_draws_the_names_themselves(tmp_path, weight):
    names = NAMES["non-Latin"][:2]
    glyphs = {ord(letter): f"u{ord(letter)}" for letter in "".join(names) + "lp"}
    order = [".notdef", *glyphs.values()]
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0))
    pen.lineTo((400, 700))
    pen.lineTo((800, 0))
    pen.closePath()
    font = FontBuilder(1000, isTTF=True)
    font.setupGlyphOrder(order)
    font.setupCharacterMap(glyphs)
    font.setupGlyf(dict.fromkeys(order, pen.glyph()))
    font.setupHorizontalMetrics(dict.fromkeys(order, (900, 0)))
    font.setupHorizontalHeader(ascent=800, descent=-200)
    font.setupNameTable({"familyName": f"Triangles {weight}", "styleName": "Regular"})
    font.setupOS2(usWeightClass=weight)
    font.setupPost()
    font.save(tmp_path / "triangles.ttf")
    fontManager.addfont(tmp_path / "triangles.ttf")

    families = list(matplotlib.rcParams["font.family"])
    assert labels_in(plot_accuracy(table(names)).figure, names) == list(names)
    assert matplotlib.rcParams["font.family"] == families


def test_a_metrics_name_in_another_script_has_no_boxes():
    learner = LEARNER.replace(metric=to.Metric("准确率", lambda outputs, labels: 0.5))
    ax = to.train(learner, tasks_named(PLAIN)).plot()
    assert texts(ax.figure) and ax.get_ylabel() == "validation ZhunQueLu" and "ZhunQueLu" in ax.get_title()


@pytest.mark.parametrize("n", [11, 16])
def test_many_long_names_do_not_overlap(n):
    names = [f"customer reviews of kitchen appliances {i}" for i in range(n)]
    graph, heat = plot_graph(table(names), names), plot_distances(table(names))
    for ax, labels in [(graph, graph.texts[:n]), (heat, heat.get_yticklabels())]:
        assert len(set(labels_in(ax.figure, names))) == n and overflow(ax.figure) < 0.05
        boxes = [label.get_window_extent() for label in labels if label.get_rotation() == 0]
        assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))
        bar = ax.figure.axes[1].bbox
        assert not any(label.get_window_extent().overlaps(bar) for label in labels)


@pytest.mark.parametrize("plot", [*FIGURES, *OTHER_FIGURES])
def test_a_dark_style_is_readable(plot):
    with plt.style.context("dark_background"):
        figure = FIGURES[plot](PLAIN, None).figure if plot in FIGURES else OTHER_FIGURES[plot]()
        written = texts(figure)
    assert {to_hex(each.get_facecolor()) for each in (figure, figure.axes[0])} <= {"#000000", "#999999"}
    for text in written:
        box = text.get_bbox_patch()
        assert contrast(text.get_color(), box.get_facecolor() if box else "black") >= 4.5, text
    colours = [line.get_color() for line in figure.findobj(Line2D) if line.get_visible()]
    colours += [colour for edges in figure.findobj(LineCollection) for colour in edges.get_colors()]
    colours += [image.cmap(0) for image in figure.axes[0].images if plot == "heat map"]
    assert min(contrast(colour, "black") for colour in colours) >= 2.9


def test_task_colours_are_distinct_and_read_on_light_and_dark():
    nodes = plot_graph(table([f"task {i}" for i in range(60)])).collections[-1]
    colours = set(map(to_hex, nodes.get_facecolors()))
    assert len(colours) == 60
    assert min(contrast(colour, page) for colour in colours for page in ("white", "black")) >= 3


def test_a_task_keeps_its_colour_in_every_order_and_figure():
    seen = []
    for order in (PLAIN, PLAIN[::-1], ("dogs", "owls", "cats")):
        legend = to.train(LEARNER, tasks_named(PLAIN), order).plot().get_legend()
        lines = zip(legend.get_texts(), legend.get_lines(), strict=True)
        seen.append({text.get_text(): to_hex(line.get_color()) for text, line in lines})
        for ax in (plot_graph(table(order)), to.Plan(order, "random", 0, "").plot()):
            seen.append(dict(zip(order, map(to_hex, ax.collections[-1].get_facecolors()), strict=True)))
    boxes = [text for text in searched(PLAIN)[0].plot().texts if text.get_text() in PLAIN]
    assert all(to_hex(text.get_bbox_patch().get_facecolor()) == seen[0][text.get_text()] for text in boxes)
    assert boxes and all(each == seen[0] for each in seen) and len(set(seen[0].values())) == 3


def test_many_marked_groups_each_have_their_own_look():
    ax = plot_orders(runs(PLAIN), {f"group {i}": runs(PLAIN)[i : i + 1] for i in range(12)})
    assert len({(line.get_marker(), line.get_color()) for line in ax.lines}) == 13


@pytest.mark.parametrize("spread", [np.linspace, np.geomspace])
def test_distances_use_the_whole_colour_bar(spread):
    image = plot_distances(spread(1e-3, 1, 100).reshape(10, 10)).images[0]
    shades = np.asarray(image.norm(image.get_array().compressed()))
    assert np.quantile(shades, [0.25, 0.5, 0.75]) == pytest.approx([0.25, 0.5, 0.75], abs=0.05)


def tree_in(ax, names):
    "The start of an order for each box, found by following the drawn lines back to the root, and the box's row."
    boxes = {text.get_position(): text.get_text() for text in ax.texts if text.get_text() in names}
    parents = {tuple(line.get_xydata()[-1]): tuple(line.get_xydata()[0]) for line in ax.lines}

    def start(place):
        return () if place == (0, 0) else (*start(parents[place]), boxes[place])

    return {start(place): place[1] for place in boxes}


def beside(ax, row):
    "The held-out score, validation score and remark of a row."
    return [text.get_text() for text in ax.texts if getattr(text, "xy", None) == (1, row)]


def test_the_tree_is_what_the_trainer_was_asked_to_train():
    harm, trained = {"a": 0.1, "b": 0.5, "c": 0.05, "d": 0.3}, []

    def step(task, previous, out, seed):
        order = (*(json.loads((previous / "order").read_text()) if previous else []), task)
        trained.append(order)
        (out / "order").write_text(json.dumps(order))
        scores = {
            name: np.prod([1 - harm[later] for later in order[i + 1 :]]) for i, name in enumerate(order)
        }
        return dict.fromkeys(harm, 0.5) | scores | ({task: np.nan} if len(trained) == 6 else {})

    with pytest.warns(UserWarning, match="isn't finite"):
        best = to.train_best(to.External(step=step), list(harm), budget=3.5, n_jobs=1)
    ax = best.plot()
    rows = tree_in(ax, harm)
    assert sorted(rows) == sorted(trained) and len(best.tried) > 1
    assert beside(ax, rows[trained[5]]) == ["", "", "failed"]
    assert rows[best.order] == 0 and beside(ax, 0) == [f"{best.average:.3f}"] * 2 + ["winner"]
    for order, score in best.tried.set_index("order")["objective"].iloc[1:].items():
        assert beside(ax, rows[order]) == [f"{score:.3f}", "", ""]

    short = best.plot(plt.subplots(figsize=(7, 1.6))[1])
    leaves = set(trained) - {order[:-1] for order in trained}
    assert set(tree_in(short, harm)) == {best.order[:length] for length in range(1, 5)}
    assert f"{len(leaves) - 1} more branches are not shown" in short.get_title("left")


def test_the_tree_marks_a_winning_average_and_joint_training():
    corners = {"a": ((0.5, 1.5), (0, 1)), "b": ((0.5, 1.5), (1, 0))}
    tasks = [to.grating_task(name, *where, n_train=700, n_val=200) for name, where in corners.items()]
    learner = LEARNER.replace(steps=60)
    best = to.train_best(learner, tasks, budget=4, methods=[None], merge=True, objective="worst", n_jobs=1)
    joint = to.train_jointly(learner, tasks)
    assert len(best.merged) == 2
    ax = best.plot(joint=joint)
    rows, shown = tree_in(ax, corners), {text.get_text(): text for text in ax.texts}
    average = shown["average of 2 orders"].xy[1]
    assert beside(ax, average) == [f"{best.averages.objective[0]:.3f}", f"{best.average:.3f}", "winner"]
    assert beside(ax, rows[best.order]) == [f"{best.tried.objective[0]:.3f}", f"{best.run.average:.3f}", ""]
    assert beside(ax, shown["joint training"].xy[1]) == ["", f"{joint.average:.3f}", ""]
    assert "held out\nobjective" in shown
    assert overflow(best.plot(plt.subplots()[1], joint=joint).figure) < 0.05
