"""The site that `make docs` built: its links, its reference, and that it works with no network."""

import re
import threading
from functools import partial
from html.parser import HTMLParser
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib import import_module
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from playwright.sync_api import expect

import taskorder
from benchmarks.lab import CHROMIUM, browser_page
from taskorder._public import MODULES

ROOT = Path(__file__).parents[1]
SITE = (ROOT / "_docs").resolve()
pytestmark = pytest.mark.skipif(not SITE.exists(), reason="run `make docs` first")


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.ids, self.links, self.assets, self.html = set(), [], [], path.read_text(encoding="utf-8")
        self.feed(self.html)

    def handle_starttag(self, tag, attributes):
        named = dict(attributes)
        self.ids.add(named.get("id"))
        if target := named.get("href") or named.get("src"):
            (self.links if tag == "a" else self.assets).append(target)


@pytest.fixture(scope="module")
def pages():
    return {path.resolve(): Page(path) for path in SITE.rglob("*.html")}


def test_every_notebook_is_a_page(pages):
    assert len(pages) == sum(
        ".ipynb_checkpoints" not in path.parts for path in (ROOT / "nbs").rglob("*.ipynb")
    )


def test_the_sidebar_lists_every_page_once_with_internals_last(pages):
    sidebar = pages[SITE / "index.html"].html.partition('id="quarto-sidebar"')[2].partition("</nav>")[0]
    manual, internals = (
        [SITE / link for link in re.findall(r'href="\./([^"]+)"', part)]
        for part in sidebar.split(">Internals<")
    )
    assert sorted(manual + internals) == sorted(pages)
    assert SITE / "guides/lora.html" in manual and SITE / "runs/stable_names.html" in internals


def test_internal_links_lead_somewhere(pages):
    broken = []
    for path, page in pages.items():
        for link in page.links + page.assets:
            url = urlsplit(link)
            if url.scheme == "data" or (url.netloc and link in page.links):
                continue
            target = (
                (SITE if url.path.startswith("/") else path.parent) / unquote(url.path).lstrip("/")
            ).resolve()
            target = path if not url.path else target / "index.html" if target.is_dir() else target
            if (
                url.netloc
                or not target.exists()
                or (url.fragment and unquote(url.fragment) not in pages[target].ids)
            ):
                broken.append((path.name, link))
    assert broken == []


def test_no_page_shows_a_traceback_a_dead_widget_or_a_raw_link(pages):
    faults = re.compile(r"cell-output-error|Traceback \(most recent|vnd\.jupyter\.widget|\]\(/")
    assert [path.name for path, page in pages.items() if faults.search(page.html)] == []
    assert sum("png" in asset for asset in pages[(SITE / "guides/widgets.html").resolve()].assets) == 3


def test_the_reference_has_every_public_name(pages):
    headings = re.findall(r"<h3[^>]*>(?:to\.)?(\w+)<", pages[(SITE / "reference.html").resolve()].html)
    modules = [path for path in MODULES if path[0] != "_"]
    public = [name for module in modules for name in import_module(f"taskorder.{module}").__all__]
    assert sorted(headings) == sorted(public) and set(taskorder.__all__) <= set(headings)


@pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")
def test_maths_and_search_work_offline():
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=SITE)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        home, requested = f"http://127.0.0.1:{server.server_port}/", []
        with browser_page() as page:
            page.on("request", lambda request: requested.append(request.url))
            page.goto(home + "paper/curvature.html")
            expect(page.locator("math").first).to_be_visible()
            page.locator("#quarto-search button").click()
            page.locator(".aa-Input").fill("best_path")
            expect(page.locator(".aa-Panel")).to_contain_text("Paths through task space", timeout=60_000)
        server.shutdown()
    assert [url for url in requested if not url.startswith((home, "data:"))] == []
