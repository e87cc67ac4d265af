"""The widgets in a real JupyterLab: run a notebook, move the controls, and check what changed."""

import re

import pytest
from playwright.sync_api import expect

from benchmarks.lab import CHROMIUM, browser_page, jupyterlab, run_cell, run_notebook, write_notebook

pytestmark = [
    pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH"),
    pytest.mark.xdist_group("lab"),
]
expect.set_options(timeout=40_000)

SETUP = """
import gc, matplotlib.figure, matplotlib.pyplot as plt, pandas as pd
import taskorder as to
from taskorder.widgets import distance_explorer, grating_explorer, order_playground
names = ["a", "b", "<i>c</i>", "d"]
directed = pd.DataFrame([[0, 1, 50, 3], [7, 0, 2, 900], [40, 6, 0, 4], [5, 80, 9, 0]], names, names)
tasks, learner = to.grating_tasks(3, n_train=300, n_val=100), to.Learner(to.relu_net, steps=60, lr=0.02)
"""
CELLS = [
    SETUP,
    "gratings = grating_explorer(n_train=100); gratings",
    "print(type(gratings.value).__name__, gratings.value.mean)",
    "distances = distance_explorer({'one way': directed, 'both ways': directed + directed.T}); distances",
    "print(distances.value)",
    "playground = order_playground(learner, tasks, plan=to.choose_order(learner, tasks, last='G0')); playground",
    "print(playground.value, f'{to.train(learner, tasks, playground.value).forgetting:.3g}')",
    "gc.collect(); print(sum(type(o) is matplotlib.figure.Figure for o in gc.get_objects()), plt.get_fignums())",
]


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    write_notebook(folder / "widgets.ipynb", *CELLS)
    with jupyterlab(folder) as address, browser_page() as page:
        run_notebook(page, address.format("widgets.ipynb"))
        expect(page.locator("img.widget-image")).to_have_count(3)
        yield page


def panel(page, cell):
    return page.locator(".jp-Notebook .jp-CodeCell").nth(cell).locator(".jp-OutputArea")


def redraws(widget, act):
    """Acts, and waits for the widget's one picture to be replaced."""
    picture = widget.locator("img")
    before = picture.get_attribute("src")
    act()
    expect(picture).not_to_have_attribute("src", before)
    expect(picture).to_have_count(1)


def test_grating_sliders_change_the_picture_and_the_task(page):
    widget = panel(page, 1)
    for slider in widget.get_by_role("slider").all():
        redraws(widget, lambda slider=slider: slider.press("ArrowRight"))
    expect(widget).to_contain_text("μ = (0.55, 3.05), b = (0.66, 0.75)")
    expect(run_cell(page, 2)).to_contain_text("GratingTask (0.55, 3.05)")


def test_distance_controls_solve_the_path_again(page):
    widget = panel(page, 3)

    def choose(menu, option):
        redraws(widget, lambda: widget.get_by_label(menu, exact=True).select_option(label=option))

    expect(widget).to_contain_text("order: a → <i>c</i> → b → d")
    expect(widget).to_contain_text("length: 956, longer than 95.8% of all 24 paths")
    choose("path", "min")
    expect(widget).to_contain_text("a → b → <i>c</i> → d")
    choose("pin first", "d")
    expect(widget).to_contain_text("d → a → b → <i>c</i>")
    redraws(widget, widget.get_by_label("b", exact=True).uncheck)
    expect(widget).to_contain_text("length: 49, longer than 0.0% of all 2 paths")
    choose("inspect", "a")
    choose("edge to", "d")
    expect(widget.locator("tbody tr")).to_have_text([re.compile(r"d\s+3\s+5")])
    choose("measure", "both ways")
    expect(widget.locator("tbody tr")).to_have_text([re.compile(r"d\s+8\s+8")])
    expect(run_cell(page, 4)).to_contain_text("Route(d → a → <i>c</i>, length=98, optimal=True)")

    widget.get_by_label("pin last").select_option(label="d")
    expect(widget.get_by_role("alert")).to_contain_text("contradict")
    widget.get_by_label("pin last").select_option(label="–")
    expect(widget.get_by_role("alert")).to_have_count(0)
    redraws(widget, widget.get_by_role("button", name="New random path").click)
    expect(widget.locator("strong")).to_have_text("random path")


def test_playground_predicts_then_trains(page):
    widget = panel(page, 5)
    predicted = widget.get_by_text("predicted:")
    before = predicted.inner_text()
    widget.get_by_label("order", exact=True).select_option(label="G2")
    redraws(widget, widget.get_by_role("button", name="Earlier").click)
    expect(widget.locator("strong")).to_have_text("G0 → G2 → G1")
    expect(predicted).not_to_have_text(before)

    redraws(widget, widget.get_by_role("button", name="Train").click)
    expect(widget.locator("tbody th")).to_have_text(["planner", "try 1"])
    expect(widget.locator(".progress-bar")).to_have_attribute("style", re.compile("width: 100%"))
    shown = widget.locator("tbody td").last.inner_text()
    expect(run_cell(page, 6)).to_contain_text(f"('G0', 'G2', 'G1') {shown}")


def test_figures_do_not_pile_up(page):
    widget = panel(page, 5)
    for _ in range(3):
        for button in ("Shuffle", "Train"):
            widget.get_by_role("button", name=button).click()
    # One for the gratings, one for each measure, and one for the playground.
    expect(run_cell(page, 7)).to_have_text(re.compile(r"4 \[\]"))
