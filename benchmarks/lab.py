"""A real JupyterLab on 127.0.0.1 with Chromium in front of it, for the widget benchmark and the browser tests."""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import nbformat
from playwright.sync_api import Locator, Page, sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
_OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
_FIREFOX_OFFLINE = {
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
}
_NO_UPDATE_CHECKS = [
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.news_url=None",
    "--LabApp.extension_manager=readonly",
]
_SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
}


@contextmanager
def browser_page() -> Iterator[Page]:
    with sync_playwright() as playwright:
        # The path of a Firefox to use in Chromium's place. Playwright 1.61 drives Firefox ESR 153, and 1.66 doesn't.
        if firefox := os.environ.get("TASKORDER_FIREFOX"):
            options = {"channel": "moz-firefox", "firefox_user_prefs": _FIREFOX_OFFLINE}
            browser = playwright.firefox.launch(executable_path=firefox, **options)
        else:
            browser = playwright.chromium.launch(executable_path=CHROMIUM, args=_OFFLINE)
        page = browser.new_page(viewport={"width": 1500, "height": 1300})
        page.set_default_timeout(120_000)
        yield page
        browser.close()


@contextmanager
def jupyterlab(root: Path) -> Iterator[str]:
    """Yields the server's address, with `{}` where a notebook's path goes. The user's own settings are left alone."""
    with TemporaryDirectory() as scratch, Path(scratch, "log").open("w") as log:
        for name, values in _SETTINGS.items():
            file = Path(scratch, "lab/user-settings/@jupyterlab", f"{name}.jupyterlab-settings")
            file.parent.mkdir(parents=True)
            file.write_text(json.dumps(values))
        token = secrets.token_hex()
        headless = ("MPLBACKEND", "TQDM_DISABLE")
        environment = {name: value for name, value in os.environ.items() if name not in headless}
        environment |= {"JUPYTER_CONFIG_DIR": scratch, "JUPYTER_RUNTIME_DIR": scratch, "JUPYTER_TOKEN": token}
        flags = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", "--expose-app-in-browser"]
        flags.append(f"--NotebookNotary.data_dir={scratch}")  # where it notes which notebooks are trusted
        launch = [sys.executable, "-m", "jupyterlab", *flags, *_NO_UPDATE_CHECKS]
        with subprocess.Popen(launch, cwd=root, env=environment, stdout=log, stderr=log) as server:
            try:
                deadline = time.monotonic() + 120
                while not (started := list(Path(scratch).glob("jpserver-*-open.html"))):
                    if server.poll() is not None or time.monotonic() > deadline:
                        raise RuntimeError(f"JupyterLab didn't start:\n{Path(log.name).read_text()}")
                    time.sleep(0.2)
                port = json.loads(Path(str(started[0]).replace("-open.html", ".json")).read_text())["port"]
                yield f"http://127.0.0.1:{port}/lab/tree/{{}}?reset&token={token}"
            finally:
                server.terminate()


def write_notebook(path: Path, *cells: str) -> None:
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
    nbformat.write(
        nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)), metadata=kernel), path
    )


def command(page: Page, name: str, **arguments: str) -> None:
    "Runs one of JupyterLab's commands, and waits for it."
    page.evaluate("async (given) => { await jupyterapp.commands.execute(...given) }", [name, arguments])


def open_notebook(page: Page, address: str) -> None:
    page.goto(address)
    page.wait_for_function(
        "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status == 'idle'"
    )


def run_notebook(page: Page, address: str) -> None:
    "Opens the notebook and runs all its cells."
    open_notebook(page, address)
    command(page, "notebook:run-all-cells")


def output(page: Page, index: int) -> Locator:
    return page.locator(".jp-Notebook .jp-CodeCell").nth(index).locator(".jp-OutputArea")


def run_cell(page: Page, index: int, source: str | None = None, *, wait: bool = True) -> Locator:
    "Runs or only queues one cell again, with this `source` if one is given, and returns its output."
    # As a click would, take the focus from any view. Its next drawing would make its own cell the active one.
    page.evaluate("document.activeElement.blur()")
    page.evaluate(f"jupyterapp.shell.currentWidget.content.activeCellIndex = {index}")
    if source is not None:
        cell = "jupyterapp.shell.currentWidget.content.activeCell"
        page.evaluate(f"source => {cell}.model.sharedModel.setSource(source)", source)
    page.evaluate(
        f"async () => {{ {'await' if wait else 'void'} jupyterapp.commands.execute('notebook:run-cell') }}"
    )
    return output(page, index)


def printed(page: Page, index: int, source: str | None = None) -> str:
    "Runs a cell, and returns what it prints, which JupyterLab draws a moment after the cell ends."
    return run_cell(page, index, source).locator("pre").filter(has_text=re.compile(r"\S")).inner_text()


def heat_map_cell(view: Locator, row: int, column: int, n_tasks: int) -> tuple[float, float]:
    "Where to put the mouse to point at this cell of the distance explorer's heat map."
    box = view.locator(".cells").bounding_box()
    side = box["width"] / n_tasks
    return box["x"] + (column + 0.5) * side, box["y"] + (row + 0.5) * side


def centre(element: Locator) -> tuple[float, float]:
    "Where to put the mouse to point at this element."
    box = element.bounding_box() or element.bounding_box()  # a redraw may replace it during the first look
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
