"""The widgets and the progress bar in a real JupyterLab. The tests share one page and one kernel."""

import json
import re
from contextlib import contextmanager
from itertools import product
from pathlib import Path

import nbformat
import numpy as np
import pytest
from playwright.sync_api import expect

from benchmarks.lab import (
    CHROMIUM,
    browser_page,
    centre,
    command,
    heat_map_cell,
    jupyterlab,
    open_notebook,
    output,
    printed,
    run_cell,
    run_notebook,
    write_notebook,
)

pytestmark = [
    pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH"),
    pytest.mark.xdist_group("lab"),
]
expect.set_options(timeout=40_000)

WIDE = {"width": 1500, "height": 1300}
LONG = ["reviews of kitchen goods, collected 2019", "reviews of kitchen goods, collected 2020"]
ODD = ["手写数字识别", "猫と犬の分類", *LONG, r"$a$ \(b\)", "</script><img src=x>"]
SETUP = f"""
import io, json, os, time, matplotlib.pyplot as plt, numpy as np, pandas as pd
import taskorder as to
from taskorder.widgets import distance_explorer, grating_explorer, order_playground
plt.style.use("dark_background")
names, odd = ["a", "b", "<i>c</i>", "d"], {ODD}
directed = pd.DataFrame([[0, 1, 50, 3], [7, 0, 2, 900], [40, 6, 0, 4], [5, 80, 9, 0]], names, names)
tasks, learner = to.grating_tasks(3, n_train=300, n_val=100), to.Learner(to.relu_net, steps=60, lr=0.02)
"""
CELLS = [
    SETUP,
    "gratings = grating_explorer(n_train=100); gratings",
    "distances = distance_explorer({'one way': directed, 'both ways': directed + directed.T}); distances",
    "playground = order_playground(learner, tasks, plan=to.choose_order(learner, tasks, last='G0')); playground",
    "distance_explorer(pd.DataFrame(np.arange(36).reshape(6, 6), odd, odd))",
    "'for the tests to run code in'",
    "'for the progress bar'",
]
GRATINGS, DISTANCES, PLAYGROUND, NAMES, SPARE, BAR = range(1, 7)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("lab")


@pytest.fixture(scope="module")
def address(folder):
    write_notebook(folder / "widgets.ipynb", *CELLS)
    with jupyterlab(folder) as address:
        yield address


@pytest.fixture(scope="module")
def shared_page(address):
    with browser_page() as page:
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        run_notebook(page, address.format("widgets.ipynb"))
        expect(page.locator(".taskorder-live:visible")).to_have_count(4)
        yield page
    assert [url for url in requests if not re.match(r"(blob:)?http://127\.0\.0\.1:|data:", url)] == []


@pytest.fixture
def page(shared_page):
    errors = []

    def note(error):
        errors.append(error.stack)

    shared_page.on("pageerror", note)
    yield shared_page
    shared_page.remove_listener("pageerror", note)
    # anywidget loads the views' scripts from blobs.
    assert [stack for stack in errors if "blob:" in stack or "createView" in stack] == []


def view(page, cell):
    shown = output(page, cell).locator(".taskorder-view:visible")
    shown.scroll_into_view_if_needed()
    return shown


def value(page, expression):
    """What the kernel holds now."""
    return json.loads(printed(page, SPARE, f"print(json.dumps({expression}))"))


def reset_distances(page):
    source = """
for box in distances.kept.values(): box.value = True
for name in "measure goal first last task other".split(): getattr(distances, name).index = 0
"""
    run_cell(page, SPARE, source)
    expect(view(page, DISTANCES)).to_contain_text("length: 956, longer than 95.8% of all 24 paths")
    expect(view(page, DISTANCES)).to_contain_text("Click a task")
    return view(page, DISTANCES)


def node(graph, name):
    return graph.get_by_role("button", name=f"task {name}", exact=True)


def drag(page, start, end):
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=4)
    page.mouse.up()


def rows(*patterns):
    return [re.compile(pattern.replace(" ", r"\s*")) for pattern in patterns]


def expect_numbers(widget, *numbers):
    for box, number in zip(widget.get_by_role("spinbutton").all(), numbers, strict=True):
        expect(box).to_have_value(number)


@contextmanager
def busy_kernel(page, folder, then="pass"):
    """A cell runs until the block ends, and then runs `then`."""
    gate = folder / "gate"
    gate.touch()
    source = f"print('running')\nwhile os.path.exists('gate'): time.sleep(0.02)\n{then}"
    try:
        expect(run_cell(page, BAR, source, wait=False)).to_contain_text("running")
        yield
    finally:
        gate.unlink()
    run_cell(page, BAR, "pass")


def queue(page, expression):
    """The output of a cell that waits its turn to print this."""
    return run_cell(page, SPARE, f"print({expression})", wait=False)


def test_dragging_the_mean_and_the_boundary_changes_the_task(page):
    widget = view(page, GRATINGS)
    mean, boundary = (widget.get_by_role("button", name=f"move the {name}") for name in ("mean", "boundary"))
    unit = (
        centre(widget.get_by_text("4", exact=True).first)[1]
        - centre(widget.get_by_text("6", exact=True).first)[1]
    )
    x, y = centre(mean)
    drag(page, (x, y), (x + unit / 2, y - unit))
    x, y = centre(mean)
    drag(page, centre(boundary), (x, y - 60))
    expect(widget).to_contain_text("μ = (1.50, 5.00), b = (0.02, 1.00)")
    expect_numbers(widget, "1.50", "5.00", "0.00", "1.55")
    assert value(page, "gratings.value.mean") == [1.5, 5]
    assert value(page, "list(gratings.value.parameters)") == pytest.approx(
        [1.5, 5, np.cos(1.55), np.sin(1.55)]
    )

    mean.press("ArrowLeft")
    page.keyboard.press("ArrowDown")
    boundary.press("ArrowRight")
    expect_numbers(widget, "1.45", "4.95", "0.00", "1.60")
    output(page, GRATINGS).get_by_role("slider").first.press("ArrowRight")
    expect(widget).to_contain_text("μ = (1.50, 4.95)")


def test_a_queued_cell_gets_the_task_on_show_and_no_answer_undoes_a_change(page, folder):
    run_cell(page, SPARE, "gratings.orientation.value, gratings.frequency.value = 0.5, 3")
    widget = view(page, GRATINGS)
    expect(widget).to_contain_text("μ = (0.50, 3.00)")
    watch = """view => {
        window.cards = new Set();
        const note = () => cards.add(view.querySelector('.taskorder-card').textContent);
        new MutationObserver(note).observe(view, {childList: true, subtree: true});
    }"""
    with busy_kernel(page, folder, then="gratings.frequency.value = 1; gratings.phase.value = 0.25"):
        slider = widget.get_by_role("slider", name="frequency")
        slider.fill("3.35")
        slider.fill("5.1")
        widget.get_by_role("spinbutton", name="orientation").fill("1")
        widget.get_by_role("button", name="move the mean").focus()
        for _ in range(20):
            page.keyboard.press("ArrowRight")
        widget.get_by_role("spinbutton", name="boundary").fill("0")
        page.keyboard.press("Enter")
        expect(widget.get_by_text("Waiting for the kernel")).to_be_visible()
        widget.evaluate(watch)
        queued = queue(page, "gratings.value.mean")
    expect(queued).to_have_text("(2.0, 5.1)")
    expect(widget.get_by_text("Waiting for the kernel")).to_be_hidden()
    expect_numbers(widget, "2.00", "5.10", "0.25", "0.00")
    assert page.evaluate("[...cards]") == ["grating: μ = (2.00, 5.10), b = (1.00, 0.00)"]


def test_a_queued_cell_gets_the_path_and_the_order_on_show_and_old_results_fade(page, folder):
    run_cell(page, SPARE, "playground.tasks.options = ('G0', 'G1', 'G2')")
    distances, playground = reset_distances(page), view(page, PLAYGROUND)
    results = [widget.locator(".awaited:has(> .taskorder-card)") for widget in (distances, playground)]
    with busy_kernel(page, folder):
        for menu, option in [("path", "random"), ("path", "min"), ("pin first", "b"), ("pin first", "d")]:
            distances.get_by_label(menu, exact=True).select_option(label=option)
        for _ in range(3):
            distances.get_by_role("checkbox").nth(1).click()
        for name in ("Later", "Later"):
            playground.get_by_role("button", name=name).click()
        expect(playground.get_by_role("listbox").get_by_role("option")).to_have_text(rows("G1", "G2", "G0"))
        for result in results:
            expect(result).to_have_css("opacity", "0.25")
        queued = queue(page, "distances.value.order, playground.value")
    expect(queued).to_have_text("('d', '<i>c</i>', 'a') ('G1', 'G2', 'G0')")
    expect(distances).to_contain_text("order: d → <i>c</i> → a")
    for result in results:
        expect(result).to_have_css("opacity", "1")
    run_cell(page, SPARE, "playground.tasks.options = ('G0', 'G1', 'G2')")


@pytest.mark.parametrize("options", ["", "through='origin', size=8, span=2, seed=3"])
def test_the_browser_draws_the_tasks_own_examples(page, options):
    source = f"other = grating_explorer(n_train=100, n_val=1, {options}); other.frequency.value = 0.5; other"
    widget = run_cell(page, BAR, source).locator(".taskorder-live")
    pixels = "canvas => [...canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height).data]"
    images, labels = map(np.array, value(page, "[each.tolist() for each in other.value.train]"))
    for label in (0, 1):
        drawn = widget.get_by_label(f"an example of class {label}").nth(5).evaluate(pixels)[::4]
        assert np.array(drawn) / 127.5 - 1 == pytest.approx(images[labels == label][5].ravel(), abs=0.01)
        assert widget.locator(f"[data-label='{label}']").get_attribute("d").count("M") == sum(labels == label)
    run_cell(page, BAR, "pass")


def test_menus_solve_the_path_again(page):
    widget = reset_distances(page)

    def choose(menu, option):
        output(page, DISTANCES).get_by_label(menu, exact=True).select_option(label=option)

    expect(widget).to_contain_text("order: a → <i>c</i> → b → d")
    choose("path", "min")
    expect(widget).to_contain_text("a → b → <i>c</i> → d")
    choose("pin first", "d")
    expect(widget).to_contain_text("d → a → b → <i>c</i>")
    output(page, DISTANCES).get_by_role("checkbox").nth(1).uncheck()
    expect(widget).to_contain_text("length: 49, longer than 0.0% of all 2 paths")
    choose("inspect", "a")
    choose("edge to", "d")
    expect(widget.locator("tbody tr")).to_have_text(rows("d 3 5"))
    choose("measure", "both ways")
    expect(widget.locator("tbody tr")).to_have_text(rows("d 8 8"))
    assert value(page, "repr(distances.value)") == "Route(d → a → <i>c</i>, length=98, optimal=True)"

    choose("pin last", "d")
    expect(widget.get_by_role("alert")).to_contain_text("contradict")
    choose("pin last", "–")
    expect(widget.get_by_role("alert")).to_have_count(0)
    output(page, DISTANCES).get_by_role("button", name="New random path").click()
    expect(widget.locator("strong")).to_have_text("random path")


def test_pointing_reads_both_ways_and_lights_both_pictures(page):
    widget = reset_distances(page)
    graph, heat_map = widget.get_by_label("distance graph"), widget.get_by_label("heat map")
    node(widget, "b").hover()
    expect(widget.locator("tbody tr")).to_have_text(rows("a 7 1", "<i>c</i> 2 6", "d 900 80"))
    expect(graph.locator(".lit polyline")).to_have_count(6)
    expect(heat_map.locator(".ring")).to_have_count(2)

    largest = heat_map_cell(heat_map, 1, 3, 4)
    fill = "at => document.elementsFromPoint(...at).find((each) => each.matches('.cells *')).getAttribute('fill')"
    assert page.evaluate(fill, list(largest)) == "#fde725"  # the top of viridis
    page.mouse.move(*largest)
    expect(widget.locator("tr")).to_have_text(rows("b from it to it", "d 900 80"))
    rings = [centre(ring) for ring in graph.locator(".ring").all()]
    assert np.allclose(rings, [centre(node(widget, name)) for name in "bd"], atol=1)

    # The path's first step is from a to c.
    page.mouse.move(*centre(graph.locator(".path path").first))
    expect(widget.locator("tr")).to_have_text(rows("a from it to it", "<i>c</i> 50 40"))
    rings = [centre(ring) for ring in heat_map.locator(".ring").all()]
    assert np.allclose(rings, [heat_map_cell(heat_map, *cell, 4) for cell in [(0, 2), (2, 0)]], atol=1)
    page.mouse.down()
    page.mouse.up()
    expect(output(page, DISTANCES).get_by_label("edge to")).to_have_value("<i>c</i>")
    assert value(page, "[distances.task.value, distances.other.value]") == ["a", "<i>c</i>"]


def test_a_task_is_pinned_and_dropped_in_the_graph(page):
    widget = reset_distances(page)
    node(widget, "d").click()
    widget.get_by_role("button", name="Pin first").click()
    expect(widget).to_contain_text("order: d → b → a → <i>c</i>")
    node(widget, "b").click()
    widget.get_by_role("button", name="Drop").click()
    expect(widget).to_contain_text("order: d → a → <i>c</i>")
    expect(output(page, DISTANCES).get_by_role("checkbox").nth(1)).not_to_be_checked()
    assert value(page, "[distances.first.value, distances.value.length]") == ["d", 55]

    # By the keyboard alone: select d, and drop it, which clears its pin.
    node(widget, "b").focus()
    for key in ["ArrowRight", "ArrowRight", "Enter", "Tab", "Tab", "Tab", "Enter"]:
        page.keyboard.press(key)
    expect(widget).to_contain_text("length: 50,")
    expect(widget.get_by_role("button", name="Keep")).to_be_focused()
    assert value(page, "[distances.first.value, distances.value.order]") == ["", ["a", "<i>c</i>"]]


def test_a_task_that_is_pinned_and_unticked_gives_an_error_and_no_route(page):
    widget = reset_distances(page)
    output(page, DISTANCES).get_by_label("pin first").select_option(label="a")
    output(page, DISTANCES).get_by_role("checkbox").first.uncheck()
    expect(widget.get_by_role("alert")).to_contain_text("'a' is pinned but dropped")
    expect(widget).not_to_contain_text("order:")
    expect(run_cell(page, SPARE, "distances.value")).to_contain_text("ValueError: 'a' is pinned but dropped")


def test_the_check_boxes_make_one_row(page):
    boxes = [box.bounding_box() for box in output(page, DISTANCES).get_by_role("checkbox").all()]
    assert len(boxes) == 4 and len({box["y"] for box in boxes}) == 1
    assert all(20 < gap < 120 for gap in np.diff([box["x"] for box in boxes]))


PIXELS = """words => {
    const pen = document.createElement('canvas').getContext('2d');
    pen.fillText(words, 0, 20);
    return pen.canvas.toDataURL();
}"""


def test_any_name_stays_distinct_and_stays_text(page):
    widget, whole = view(page, NAMES), output(page, NAMES)
    labels = widget.get_by_label("distance graph").locator("text").all_text_contents()
    assert len(set(labels)) == 6 and [label[-4:] for label in labels[2:4]] == ["2019", "2020"]
    # As many boxes would look alike, whatever fonts this browser has.
    assert len({page.evaluate(PIXELS, label) for label in labels}) == 6
    for name in ODD:
        expect(widget).to_contain_text(name, use_inner_text=True)
    boxes = widget.locator("label:has([type=checkbox])").all_inner_texts()
    expect(widget.get_by_label("inspect").locator("option")).to_have_text(["–", *boxes])
    assert boxes == labels and ODD[4] in boxes
    expect(whole.locator("img, mjx-container, [data-mime-type$=stderr]")).to_have_count(0)


PARTS = list(product(["books", "music"], ["en", "de", "fr"], ["2019", "2020"]))
TWELVE = ["amazon_reviews_{}_{}_sentiment_{}_deduplicated_train".format(*parts) for parts in PARTS]
# Whether all of an element's text is in sight: no box around it is smaller than what it holds.
IS_WHOLE = """element => {
    for (; !element.matches('.taskorder-view'); element = element.parentElement)
        if (element.scrollHeight > element.clientHeight + 1 || element.scrollWidth > element.clientWidth + 1)
            return false;
    return true;
}"""
# For each edge in turn, point at it, and return the two tasks that are read out.
POINT_AT_EDGES = """graph => {
    const edges = [...graph.querySelectorAll(':scope > g:first-child path')]
        .flatMap(each => each.getAttribute('d').split('M').slice(1));
    const nodes = [...graph.querySelectorAll('.node')], box = graph.getBoundingClientRect();
    const nodeAt = ([x, y]) => nodes.find(node => Math.hypot(node.cx.baseVal.value - x, node.cy.baseVal.value - y) < 1);
    return edges.map(edge => {
        const points = edge.split(' ').map(point => point.split(',').map(Number)), [x, y] = points[3];
        graph.dispatchEvent(new PointerEvent('pointermove', {clientX: box.left + x, clientY: box.top + y}));
        const read = graph.closest('.taskorder-view').querySelectorAll('.taskorder-reading .taskorder-name');
        const ends = [points[0], points.at(-1)].map(end => nodeAt(end).ariaLabel.slice('task '.length));
        return [[...read].map(name => name.title).sort(), ends.sort()];
    });
}"""


def test_twelve_long_names_have_one_label_each_and_every_distance_can_be_read(page):
    source = f"twelve = pd.DataFrame(np.random.default_rng(0).random((12, 12)), *[{TWELVE}] * 2)"
    widget = run_cell(page, BAR, f"{source}\ndistance_explorer(twelve)").locator(".taskorder-live")
    widget.scroll_into_view_if_needed()
    ticks = "to.plots.plot_distances(twelve, ax=plt.Figure().subplots()).get_yticklabels()"
    labels = value(page, f"[tick.get_text() for tick in {ticks}]")
    assert all(part in label for label, parts in zip(labels, PARTS, strict=True) for part in parts)
    graph = widget.get_by_label("distance graph")
    expect(graph.locator("text")).to_have_text(labels)
    expect(graph.locator("title")).to_have_text(TWELVE)
    expect(widget.get_by_label("heat map").locator("text")).to_have_text(np.repeat(labels, 2).tolist())
    expect(widget.get_by_label("pin last").locator("option")).to_have_text(["–", *labels])
    expect(widget.locator("label:has([type=checkbox])")).to_have_text(labels)
    assert widget.locator("label:has([type=checkbox])").last.get_attribute("title") == TWELVE[-1]

    pointed = graph.evaluate(POINT_AT_EDGES)
    assert len(pointed) == 132 and [ends for read, ends in pointed if read != ends] == []
    node(widget, TWELVE[0]).hover()
    expect(widget.locator("tbody th")).to_have_text(labels[1:])
    assert widget.locator("table").evaluate(IS_WHOLE)

    # A menu that is given all the room it wants is no wider.
    widths = "e => [e.offsetWidth, (e.style.cssText = 'width: max-content; max-width: none', e.offsetWidth)]"
    assert len(set(widget.get_by_label("pin last").evaluate(widths))) == 1
    run_cell(page, BAR, "pass")


def test_the_table_of_tries_shows_whole_orders_as_text(page):
    names = [*TWELVE[:2], "cost $5 to $10"]
    source = f"""priced = [to.Task(name, task.train, task.val) for name, task in zip({names}, tasks)]
tried = order_playground(learner, priced, plan=priced)
tried.buttons["Later"].click(), tried.buttons["Train"].click()
tried.runs.drop(columns="accuracy")"""
    shown = run_cell(page, BAR, source)
    orders = rows(r"2019.*2020.*cost \$5 to \$10", r"2020.*2019.*cost \$5 to \$10")
    expect(shown.locator("tbody td:nth-child(2)")).to_have_text(orders, use_inner_text=True)
    expect(shown).to_contain_text(names[0])
    expect(shown.locator("mjx-container")).to_have_count(0)
    run_cell(page, BAR, "pass")


def test_a_pin_outlasts_the_spelling_of_a_name_that_no_font_has(page):
    source = """private = distance_explorer(pd.DataFrame(np.ones((3, 3)), *[["a", "\\U000f1234", "\\U000f1235"]] * 2))
private.first.index = 3; private"""
    shown = run_cell(page, BAR, source)
    expect(shown.get_by_label("pin first").locator("option").last).to_have_text(re.compile("^[ -~]+$"))
    assert shown.get_by_label("pin first").evaluate("menu => menu.selectedIndex") == 3
    assert value(page, "private.value.order[0]") == "\U000f1235"
    run_cell(page, BAR, "pass")


def test_a_figure_of_awkward_names_has_a_key_and_no_warnings(page):
    source = """pairs = zip(odd[:4], to.grating_tasks(4, n_train=100, n_val=50))
to.train(learner, [to.Task(name, task.train, task.val) for name, task in pairs]).plot();"""
    shown = run_cell(page, BAR, source)
    expect(shown.locator("img")).to_be_visible()
    for name in LONG:
        expect(shown).to_contain_text(name)
    expect(shown.locator("[data-mime-type$=stderr]")).to_have_count(0)
    run_cell(page, BAR, "pass")


LEFT_EDGE = """(element, words) => {
    const texts = document.createTreeWalker(element, NodeFilter.SHOW_TEXT), range = new Range();
    while (!texts.nextNode().data.includes(words));
    const start = texts.currentNode.data.indexOf(words);
    range.setStart(texts.currentNode, start), range.setEnd(texts.currentNode, start + words.length);
    return range.getBoundingClientRect().left;
}"""


def test_names_written_from_the_right_do_not_reverse_an_order(page):
    names = ["אחד", "שתיים", "שלוש"]
    source = f"""hebrew = distance_explorer(pd.DataFrame([[0, 9, 1], [1, 0, 9], [1, 1, 0]], {names}, {names}))
display(hebrew, hebrew.value)"""
    shown = run_cell(page, BAR, source)
    for card in (shown.locator(".taskorder-live .taskorder-card"), shown.locator(".tex2jax_ignore").last):
        assert np.all(np.diff([card.evaluate(LEFT_EDGE, name) for name in names]) > 0)
    run_cell(page, BAR, "pass")


def test_dragging_a_task_predicts_and_training_keeps_its_colour(page):
    widget = view(page, PLAYGROUND)
    tasks, predicted = widget.get_by_role("listbox").get_by_role("option"), widget.get_by_text("predicted:")

    def colours():
        curves = widget.get_by_label("scores of each task").locator("g").all()
        return [(curve.locator("text").text_content(), curve.get_attribute("stroke")) for curve in curves]

    before, planned = predicted.inner_text(), colours()
    x, y = centre(tasks.nth(1))
    drag(page, centre(tasks.nth(2)), (x, y - 8))
    expect(tasks).to_have_text(rows("1 G0", "2 G2", "3 G1"))
    expect(predicted).not_to_have_text(before)
    output(page, PLAYGROUND).get_by_role("button", name="Train", exact=True).click()
    expect(widget.locator("tbody th")).to_have_text(["planner", "try 1"])
    assert colours() != planned and dict(colours()) == dict(planned)
    curves = "playground.runs.accuracy.iloc[0].sort_index().sort_index(axis=1)"
    legend = f"to.plots.plot_accuracy({curves}, ax=plt.Figure().subplots()).get_legend()"
    in_figures = value(page, f"[line.get_color() for line in {legend}.get_lines()]")
    assert [colour for _, colour in sorted(planned)] == in_figures
    shown = widget.locator("tbody td").last.inner_text()
    trained = value(page, "[playground.value, to.train(learner, tasks, playground.value).forgetting]")
    assert trained == [["G0", "G2", "G1"], pytest.approx(float(shown), abs=0.0005)]


def test_tries_are_grouped_by_the_method_in_the_menu(page):
    widget = view(page, PLAYGROUND)
    widget.get_by_label("method", exact=True).select_option(label="AnalyticHead()")
    expect(widget).to_contain_text("These predictions are for plain")
    widget.get_by_role("button", name="Train all tried").click()
    expect(widget.get_by_role("region", name="AnalyticHead()")).to_contain_text("2 orders end within 0.000")
    averages = "[to.train(learner, tasks, order).average for order in playground.runs.order[:2]]"
    plain = widget.get_by_role("region", name="plain")
    expect(plain).to_contain_text(f"2 orders end within {np.ptp(value(page, averages)):.3f}")
    expect(widget.get_by_label("orders by method").locator("circle")).to_have_count(4)


def test_the_guide_runs_on_after_a_task_is_moved_by_the_keyboard(page):
    run_cell(page, SPARE, "playground.tasks.options = ('G0', 'G1', 'G2')")
    tasks = view(page, PLAYGROUND).get_by_role("listbox").get_by_role("option")
    expect(tasks).to_have_text(rows("G0", "G1", "G2"))
    tasks.first.press("ArrowDown")
    page.keyboard.press("Shift+ArrowUp")
    expect(tasks).to_have_text(rows("G1", "G0", "G2"))
    assert value(page, "playground.value") == ["G1", "G0", "G2"]
    output(page, PLAYGROUND).get_by_role("button", name="Later").click()
    expect(tasks).to_have_text(rows("G0", "G1", "G2"))
    output(page, PLAYGROUND).get_by_role("button", name="Later").click()
    expect(tasks).to_have_text(rows("G0", "G2", "G1"))

    guide = nbformat.read(Path(__file__).parents[1] / "nbs/guides/widgets.ipynb", 4)
    sources = [cell.source for cell in guide.cells if cell.cell_type == "code"]
    shown = next(index for index, source in enumerate(sources) if "order_playground(" in source)
    assert sources[shown + 1 :]
    for source in sources[shown + 1 :]:
        expect(run_cell(page, SPARE, source).locator("[data-mime-type$=stderr]")).to_have_count(0)


# For each piece of text in a view: its height in pixels, how far it is out of reach, and how light it is.
TEXTS = """view => [...view.querySelectorAll('text:not(.on-handle), td, strong')].filter(e => e.textContent).map(e => {
    const box = e.getBoundingClientRect(), frame = view.getBoundingClientRect(), style = getComputedStyle(e);
    const matrix = e.getScreenCTM?.() ?? {a: 1, b: 0};
    return [parseFloat(style.fontSize) * Math.hypot(matrix.a, matrix.b),
            e.closest('[style*=overflow-x]') ? 0 : Math.max(frame.left - box.left, box.right - frame.right),
            Number((e.getScreenCTM ? style.fill : style.color).match(/\\d+/)[0])];
})"""


@pytest.mark.parametrize("width", [600, 390])
def test_a_dark_theme_and_a_narrow_window_stay_readable(page, width):
    reset_distances(page)
    command(page, "apputils:change-theme", theme="JupyterLab Dark")
    page.evaluate("jupyterapp.shell.collapseLeft()")
    page.set_viewport_size({"width": width, "height": 1300})
    try:
        expect(page.locator("body")).to_have_attribute("data-jp-theme-light", "false")
        for cell in (GRATINGS, DISTANCES, PLAYGROUND, NAMES):
            widget = view(page, cell)
            if cell == NAMES:
                output(page, cell).get_by_label("inspect").select_option(index=3)
                expect(widget.locator("td")).to_have_count(10)
            page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
            sizes, overhangs, lightness = np.array(widget.evaluate(TEXTS)).T
            assert len(sizes) > 8 and sizes.min() > 11.9 and overhangs.max() < 2 and lightness.min() > 200
            assert (
                output(page, cell).locator(".widget-vbox").evaluate("e => e.scrollWidth <= e.clientWidth + 1")
            )
    finally:
        page.set_viewport_size(WIDE)

    # The notebook chose matplotlib's dark style, so the still picture's text is white, and its paper must not be.
    still = "plt.imread(io.BytesIO(distances._repr_mimebundle_()['image/png']))"
    assert value(page, f"[{still}[0, 0].tolist(), plt.get_fignums()]") == [[0, 0, 0, 1], []]


SEARCH = """
def slowly(stage):
    time.sleep(0.6)
    stage.fit()
best = to.train_best(learner.replace(method=slowly, steps=20), tasks, budget=3.2, n_jobs=1)
print(best.cost)
"""
FAILING = """
def failing(stage):
    time.sleep(1.1)
    1 / (stage.task != "G1")
to.train(learner.replace(method=failing), tasks)
"""


def test_the_progress_bar_goes_though_the_budget_is_not_spent(page):
    watch = """() => {
        window.bars = [];
        const shown = () => document.querySelectorAll('.jp-OutputArea progress:not([hidden])');
        const note = () => shown().forEach(bar => bars.push(bar.position));
        new MutationObserver(note).observe(document.body, {childList: true, subtree: true});
    }"""
    page.evaluate(watch)
    cost = float(printed(page, BAR, SEARCH))
    expect(output(page, BAR).locator("progress, .jupyter-widgets")).to_have_count(0)
    assert cost < 3.15 and 0 < max(page.evaluate("bars.splice(0)")) < 1

    shown = run_cell(page, SPARE, FAILING)
    expect(shown).to_contain_text("ZeroDivisionError")
    expect(shown.locator("progress")).to_have_count(0)
    assert page.evaluate("bars")


def test_a_saved_notebook_shows_its_views_without_the_kernel(page, address, folder):
    """This ends the kernel, so it comes last."""
    widget = reset_distances(page)
    output(page, DISTANCES).get_by_label("path", exact=True).select_option(label="min")
    saved = "e => e.querySelector('.taskorder-saved').textContent.includes('min path')"
    page.wait_for_function(saved, arg=output(page, DISTANCES).element_handle())
    command(page, "docmanager:save")
    page.evaluate("jupyterapp.shell.currentWidget.sessionContext.shutdown()")

    open_notebook(page, address.format("widgets.ipynb"))
    expect(page.get_by_text("model not found")).to_have_count(4)
    assert not re.search("model not found|Loading widget", page.locator("body").inner_text())
    expect(page.locator(".taskorder-view:visible")).to_have_count(4)
    expect(output(page, BAR).locator("progress")).to_have_count(0)
    expect(widget).to_contain_text("order: a → b → <i>c</i> → d")
    node(widget, "b").hover()
    expect(widget.locator("tbody tr").last).to_have_text(rows("d 900 80")[0])
    expect(view(page, NAMES)).to_contain_text(ODD[-1])

    # A notebook that was changed elsewhere isn't trusted, and its scripts don't run.
    text = (folder / "widgets.ipynb").read_text(encoding="utf-8")
    (folder / "untrusted.ipynb").write_text(text.replace("steps=60", "steps=61"), encoding="utf-8")
    open_notebook(page, address.format("untrusted.ipynb"))
    expect(page.locator(".jp-OutputArea img:visible")).to_have_count(4)
    assert not re.search("model not found|renderSaved|--paper", page.locator("body").inner_text())
