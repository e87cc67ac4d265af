"""The time from using a control in Chromium to its answer being painted, through a real JupyterLab."""

from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from playwright.sync_api import Locator, Page

from .lab import (
    browser_page,
    centre,
    heat_map_cell,
    jupyterlab,
    output,
    printed,
    run_notebook,
    write_notebook,
)
from .measure import Row

SETUP = """
import numpy as np, psutil
import taskorder as to
from taskorder.widgets import distance_explorer, grating_explorer, order_playground
def tables(n):
    return {name: 10 ** np.random.default_rng(n).uniform(-2, 2, (n, n)) * k for k, name in enumerate("ab", 1)}
"""
WIDGETS = {
    "gratings": "grating_explorer()",
    **{f"distances, {n} tasks": f"distance_explorer(tables({n}))" for n in (8, 12, 20, 40)},
    "playground": "order_playground(to.Learner(to.relu_net), to.grating_tasks(5))",
}
MOVES = 12
# The clock starts at the next such event. It stops after the first frame that shows a change in the view, or, if the
# answer needs the kernel, a new scene.
START_CLOCK = """(view, [event, needsKernel]) => {
    window.elapsed = new Promise((done, fail) => {
        const options = {capture: true, once: true};
        window.addEventListener(event, ({timeStamp}) => {
            const observer = new MutationObserver(() => {
                observer.disconnect();
                requestAnimationFrame(() => setTimeout(() => done(performance.now() - timeStamp)));
            });
            observer.observe(view, needsKernel ? {attributeFilter: ['data-turn']} : {childList: true, subtree: true});
        }, options);
        setTimeout(() => fail(new Error('The view did not answer.')), 10000);
    });
}"""

# A control's name, the event that uses it, whether its answer needs the kernel, and how to use it on a given turn.
Control = tuple[str, str, bool, Callable[[int], object]]


def _dragging(
    page: Page, name: str, handle: Locator, by: tuple[int, int], needs_kernel: bool
) -> Iterator[Control]:
    x, y = centre(handle)
    page.mouse.move(x, y)
    page.mouse.down()
    page.wait_for_timeout(300)
    ends = [(x + by[0], y + by[1]), (x, y - 4)]
    yield name, "pointermove", needs_kernel, lambda turn: page.mouse.move(*ends[turn % 2])
    page.mouse.up()


def _gratings(page: Page, cell: Locator) -> Iterator[Control]:
    for name in ("mean", "boundary"):
        handle = cell.get_by_role("button", name=f"move the {name}")
        yield from _dragging(page, f"drag the {name}", handle, (25, 25), needs_kernel=False)
    slider = cell.get_by_role("slider").first
    yield "slider", "keydown", False, lambda _: slider.press("ArrowRight")


def _distances(page: Page, cell: Locator) -> Iterator[Control]:
    view = cell.locator(".taskorder-live")
    nodes = [centre(view.locator(".node").nth(task)) for task in (1, 2)]
    cells = [heat_map_cell(view, 0, column, view.locator(".node").count()) for column in (2, 3)]
    yield "hover over a task", "pointermove", False, lambda turn: page.mouse.move(*nodes[turn % 2])
    yield "hover over a cell", "pointermove", False, lambda turn: page.mouse.move(*cells[turn % 2])
    yield "click a task", "click", False, lambda turn: page.mouse.click(*nodes[turn % 2])
    for name, key in (("pin", "first"), ("drop", "keep")):
        button = view.locator(f"button[data-focus={key}]")
        yield f"{name} a task", "click", True, lambda _, button=button: button.click()
    for name in ("measure", "path"):
        menu = cell.get_by_label(name, exact=True)
        yield f"{name} menu", "change", True, lambda turn, menu=menu: menu.select_option(index=1 - turn % 2)


def _playground(page: Page, cell: Locator) -> Iterator[Control]:
    task = cell.get_by_role("listbox").get_by_role("option").first
    yield from _dragging(page, "drag a task", task, (0, 70), needs_kernel=True)
    yield "shuffle", "click", True, lambda _: cell.get_by_role("button", name="Shuffle").click()
    menu = cell.get_by_label("method", exact=True)
    yield "method menu", "change", True, lambda turn: menu.select_option(index=1 - turn % 2)


CONTROLS = {"gratings": _gratings, "distances": _distances, "playground": _playground}


def _times(page: Page, view: Locator, control: Control) -> list[float]:
    _, event, needs_kernel, use = control
    times = []
    for turn in range(MOVES):
        page.wait_for_timeout(150)
        view.evaluate(START_CLOCK, [event, needs_kernel])
        use(turn)
        times.append(page.evaluate("elapsed"))
    return times


def redraw_times() -> list[Row]:
    rows = []
    with TemporaryDirectory() as folder, jupyterlab(Path(folder)) as address, browser_page() as page:
        memory = "print(psutil.Process().memory_info().rss / 1e6)"
        write_notebook(Path(folder, "widgets.ipynb"), SETUP, *WIDGETS.values(), memory)
        run_notebook(page, address.format("widgets.ipynb"))
        for index, name in enumerate(WIDGETS, start=1):
            cell = output(page, index)
            view = cell.locator(".taskorder-live")
            cell.scroll_into_view_if_needed()  # JupyterLab lays out only the cells in sight
            view.locator("svg").first.wait_for()
            cell.evaluate("cell => cell.scrollIntoView({block: 'center'})")
            measured = []
            for control in CONTROLS[name.partition(",")[0]](page, cell):
                times = _times(page, view, control)
                summary = {"redraws": len(times), "median_ms": median(times), "slowest_ms": max(times)}
                measured.append({"widget": name, "control": control[0], **summary})
            kernel_mb = float(printed(page, len(WIDGETS) + 1))
            rows += [row | {"kernel_mb": kernel_mb} for row in measured]
    return rows
