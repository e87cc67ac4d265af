"""The time from moving a control in Chromium to the new picture being loaded, through a real JupyterLab."""

from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from .lab import browser_page, jupyterlab, run_cell, run_notebook, write_notebook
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
    **{f"distances, {n} tasks": f"distance_explorer(tables({n}))" for n in (8, 12, 20)},
    "playground": "order_playground(to.Learner(to.relu_net), to.grating_tasks(5))",
}
MOVES = 12
# Clicks a button or a check box, nudges a slider, or steps a menu, and waits for the picture.
MOVE = """(control, turn) => new Promise(done => {
    const picture = control.closest('.jp-OutputArea').querySelector('img'), start = performance.now();
    picture.addEventListener('load', () => done(performance.now() - start), {once: true});
    setTimeout(() => done(null), 3000);  // two orders can give the same picture
    if (control.tagName == 'SELECT') {
        control.selectedIndex = 1 - turn % 2;
        control.dispatchEvent(new Event('change', {bubbles: true}));
    } else if (control.role == 'slider') {
        control.dispatchEvent(new KeyboardEvent('keydown', {key: 'ArrowRight', bubbles: true}));
    } else control.click();
})"""


def redraw_times() -> list[Row]:
    rows = []
    with TemporaryDirectory() as folder, jupyterlab(Path(folder)) as address, browser_page() as page:
        memory = "print(psutil.Process().memory_info().rss / 1e6)"
        write_notebook(Path(folder, "widgets.ipynb"), SETUP, *WIDGETS.values(), memory)
        run_notebook(page, address.format("widgets.ipynb"))
        for cell, name in enumerate(WIDGETS, start=1):
            widget = page.locator(".jp-Notebook .jp-CodeCell").nth(cell)
            widget.locator("img").scroll_into_view_if_needed()
            if name == "gratings":
                controls = {"slider": widget.get_by_role("slider").first}
            elif name == "playground":
                controls = {"shuffle": widget.get_by_role("button", name="Shuffle")}
            else:
                controls = {
                    menu: widget.get_by_label(menu, exact=True) for menu in ("measure", "path", "inspect")
                }
                controls["drop a task"] = widget.get_by_role("checkbox").last
            for label, control in controls.items():
                times = []
                for turn in range(MOVES):
                    if elapsed := control.evaluate(MOVE, turn):
                        times.append(elapsed)
                    page.wait_for_timeout(100)
                kernel_mb = float(run_cell(page, len(WIDGETS) + 1).locator("pre").inner_text())
                rows.append(
                    {
                        "widget": name,
                        "control": label,
                        "redraws": len(times),
                        "median_ms": median(times),
                        "slowest_ms": max(times),
                        "kernel_mb": kernel_mb,
                    }
                )
    return rows
