"""The site that `make docs` built: its links, its reference, its search, and its pages on a phone."""

import ast
import inspect
import json
import re
import threading
from dataclasses import fields, is_dataclass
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
PUBLIC = {name: getattr(taskorder, name) for name in taskorder.__all__} | {
    name: getattr(import_module(f"taskorder.{path}"), name)
    for path, names in MODULES.items()
    for name in names
}
pytestmark = [
    pytest.mark.skipif(not SITE.exists(), reason="run `make docs` first"),
    pytest.mark.xdist_group("site"),  # one browser serves them all
]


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


def test_the_sidebar_lists_every_page_once_with_the_manual_first(pages):
    sidebar = pages[SITE / "index.html"].html.partition('id="quarto-sidebar"')[2].partition("</nav>")[0]
    manual, others = (
        [SITE / link for link in re.findall(r'href="\./([^"]+)"', part)]
        for part in sidebar.split(">The other chapters<")
    )
    assert sorted(manual + others) == sorted(pages)
    assert {SITE / "guides/lora.html", SITE / "paper/metrics.html"} <= set(manual)
    assert manual[-1] == SITE / "reference.html" and SITE / "runs/tree.html" in others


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


def test_no_page_shows_test_scaffolding(pages):
    scaffolding = re.compile(r"=1\+1|\braises\(|\bpytest\b", re.MULTILINE)
    shown = {}
    for path, page in pages.items():
        unfolded = re.sub(r"<details.*?</details>", "", page.html.partition("<main")[2], flags=re.DOTALL)
        blocks = re.findall(r"<pre.*?</pre>", unfolded, re.DOTALL)
        if found := scaffolding.findall(re.sub(r"<[^>]*>", "", "\n".join(blocks))):
            shown[path.relative_to(SITE).as_posix()] = found
    assert shown == {}


def test_a_chapter_shows_its_small_cells_and_leads_to_the_reference(visit):
    page = visit("runs/tree")
    expect(page.locator("pre", has_text="class Node(")).to_be_visible()
    expect(page.locator("pre", has_text="class Tree(")).to_be_hidden()
    expect(page.locator("pre", has_text="from taskorder.runs.tree import")).to_be_visible()

    visit("auditing/audits").locator(".in-reference a", has_text="audit").first.click()
    expect(page.locator("#audit td", has_text="n_orders").first).to_be_visible()


def test_a_guide_folds_its_source_and_links_its_calls(visit):
    page = visit("training/export")
    expect(page.locator("details.code-fold").first).to_be_visible()
    expect(page.locator("details.code-fold[open]")).to_have_count(0)
    expect(visit("guides/ablations").locator("pre", has_text="import pandas")).to_be_hidden()
    visit("which_call").get_by_role("link", name="to.train_jointly(learner, tasks)").click()
    expect(page.locator("#train_jointly details")).to_have_attribute("open", "")


def test_every_figure_has_alt_text(pages):
    images = [(path.name, tag) for path, page in pages.items() for tag in re.findall(r"<img .*?>", page.html)]
    assert len(images) > 30
    assert [name for name, tag in images if not re.search(r'alt="[^"]{20}', tag)] == []


@pytest.fixture(scope="module")
def visit():
    """Opens a page of the site in Chromium. In the end, nothing may have been asked of another server."""
    if not CHROMIUM:
        pytest.skip("needs chromium on PATH")
    handler = partial(SimpleHTTPRequestHandler, directory=SITE)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, browser_page() as page:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        home, requested = f"http://127.0.0.1:{server.server_port}/", []
        page.on("request", lambda request: requested.append(request.url))

        def open_page(name, width=1300):
            page.set_viewport_size({"width": width, "height": 900})
            page.goto(f"{home}{name}.html")
            return page

        yield open_page
        server.shutdown()
    assert [url for url in requested if not url.startswith((home, "data:", "blob:"))] == []


@pytest.fixture(scope="module")
def reference(visit):
    """For each name and method of the reference, the rows of its tables by their first cell."""
    entries = visit("reference").evaluate(
        """() => [...document.querySelectorAll("[data-name]")].map((entry) => [
            entry.dataset.name,
            [...entry.querySelectorAll("tbody tr")].map((row) => [...row.cells].map((cell) => cell.textContent)),
        ])"""
    )
    return {title: {name: rest for name, *rest in rows} for title, rows in entries}


def test_the_reference_is_short_and_lists_its_entries(visit):
    page = visit("reference")
    for listing in (page.locator("#TOC"), page.locator("main table").first):
        links = listing.locator("a").evaluate_all("links => links.map((link) => link.hash.slice(1))")
        assert set(PUBLIC) <= set(links)
    assert page.evaluate("document.documentElement.scrollHeight") < 12_000
    assert page.locator("#EWC math").count() > 0


def test_the_reference_has_every_public_name(reference):
    assert sorted(title for title in reference if "." not in title) == sorted(PUBLIC)
    assert set(taskorder.__all__) <= set(reference)


def methods(kind):
    named = {name: getattr(kind, name) for name in dir(kind) if name[0] != "_"}
    return {name: member for name, member in named.items() if inspect.isroutine(member) and callable(member)}


def test_the_reference_has_every_argument_with_its_default_and_meaning(reference):
    results = [
        "Answer",
        "Audit",
        "Best",
        "Comparison",
        "Findings",
        "Joint",
        "Plan",
        "Ranking",
        "Route",
        "Run",
        "Stage",
        "Unfinished",
        "Verdict",
    ]
    calls = {name: value for name, value in PUBLIC.items() if name not in results}
    for name, kind in PUBLIC.items():
        if inspect.isclass(kind):
            calls |= {f"{name}.{key}": method for key, method in methods(kind).items()}

    for title, call in calls.items():
        for name, parameter in inspect.signature(call).parameters.items():
            if name == "self" or name[0] == "_":
                continue
            stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
            default, meaning = reference[title][stars + name]
            assert meaning.strip(), (title, name)
            if parameter.default is parameter.empty:
                assert default == ("" if stars else "required"), (title, name)
            elif callable(parameter.default):
                assert default == parameter.default.__name__, (title, name)
            else:
                assert ast.literal_eval(default) == parameter.default, (title, name)


def test_the_reference_has_every_attribute(reference):
    missing = []
    for name, kind in PUBLIC.items():
        if inspect.isclass(kind):
            attributes = {*dir(kind), *(each.name for each in (fields(kind) if is_dataclass(kind) else ()))}
            listed = {row.removeprefix(f"{name}.") for row in reference[name]} | set(methods(kind))
            missing += [f"{name}.{each}" for each in attributes - listed if each[0] != "_"]
    assert missing == []
    assert "order_share" in reference["Audit"]["Audit.variance"][0]
    assert "each pair of learners" in reference["Ranking"]["Ranking.pairs"][0]


def test_the_reference_spells_out_the_options_that_a_call_passes_on(reference):
    assert {"n_jobs", "store", "executor", "progress"} <= set(reference["audit"])
    assert reference["task_distances"]["examples"][0] == "512"
    assert "The default method takes none" in reference["choose_order"]["**options"][1]
    with pytest.raises(TypeError, match="examples"):
        taskorder.choose_order(taskorder.Learner(taskorder.relu_net), taskorder.grating_tasks(2), examples=8)


def search(visit, words):
    page = visit("guides/lora")
    page.locator("#quarto-search button").click()
    page.locator(".aa-Input").fill(words)
    return page.locator(".aa-Panel a.search-result-link")


@pytest.mark.parametrize(
    ("words", "answer"),
    [
        ("Figure 2", "paper/order_matters"),
        ("Figure 5", "paper/(true_distance|curvature_paths)"),
        ("LoRA", "guides/lora"),
        ("seed", "which_call"),
        ("resume", "guides/many_runs"),
        ("own trainer", "guides/own_trainer"),
        ("add a planner", "guides/contributing.html.*#add-a-planner"),
        ("contributing", "guides/contributing"),
        ("train_best budget", "reference.html.*#train_best$"),
        ("save model", "training/saving"),
    ],
)
def test_the_search_gives_the_right_page_first(visit, words, answer):
    expect(search(visit, words).first).to_have_attribute("href", re.compile(answer), timeout=30_000)


def test_the_search_lists_the_other_chapters_after_the_manual(visit, pages):
    index = json.loads((SITE / "search.json").read_text(encoding="utf-8"))
    in_manual = {entry["href"].partition("#")[0]: entry["manual"] for entry in index}
    assert {SITE / name for name in in_manual} == set(pages)

    links = search(visit, "tree")
    links.first.wait_for()
    found = links.evaluate_all("links => links.map((link) => link.pathname.slice(1))")
    kinds = [in_manual[name] for name in found]
    assert "runs/tree.html" in found and kinds[0] and kinds == sorted(kinds, reverse=True)


def test_the_search_shows_no_latex_and_no_test_code():
    index = json.loads((SITE / "search.json").read_text(encoding="utf-8"))
    raw = re.compile(r"\\(frac|sum|theta|begin|text)|\bassert \S+ ==|pytest\.|>>>")
    assert len(index) > 300 and [entry["href"] for entry in index if raw.search(entry["text"])] == []


@pytest.mark.parametrize("width", [1300, 390])
def test_a_link_from_another_page_lands_below_the_top_bar(visit, width):
    page = visit("index", width)
    page.locator("main").get_by_role("link", name="a GPU").click()
    page.wait_for_url("**#a-gpu")
    page.wait_for_timeout(600)  # Quarto moves the page once more, 250 ms after it has loaded
    bar = page.locator("#quarto-header").bounding_box()
    assert bar["height"] <= page.locator("#a-gpu > h2").bounding_box()["y"] < 300


def test_a_chart_can_be_enlarged_on_a_phone(visit):
    page = visit("guides/error_rates", 390)
    chart = page.locator(".cell-output-display img").first
    assert chart.bounding_box()["width"] < 390
    page.get_by_role("button", name="Enlarge").first.click()
    assert chart.bounding_box()["width"] > 800
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    expect(visit("guides/widgets", 390).get_by_role("button", name="Enlarge")).to_have_count(0)


def test_a_phone_shortens_a_long_table_and_names_its_columns(visit):
    page = visit("guides/best_leaderboard", 390)
    table = page.locator("table.cards:has(+ .all-rows)").first.element_handle()
    shown = "table => [...table.tBodies[0].rows].filter((row) => row.offsetHeight).length"
    assert table.evaluate(shown) == 4
    page.locator("table.cards + .all-rows").first.click()
    assert table.evaluate(shown) == table.evaluate("table => table.tBodies[0].rows.length") > 8
    assert page.locator("table.cards [data-label*=train_best]").count() > 8


def test_an_experiments_page_gives_its_answer_and_leads_on(visit):
    page = visit("paper/true_distance")
    expect(page.locator("main > p").first).to_contain_text("No: the longest path does")
    expect(page.get_by_text("Figure 5a is reproduced")).to_be_visible()
    expect(page.get_by_alt_text("Figure 5a")).to_be_visible()
    expect(page.locator(".nav-page-previous")).to_contain_text("3.4 Paths")
    page.locator(".nav-page-next a").click()
    expect(page.locator("#the-hessian-vector-identity math[display=block]").first).to_be_visible()


@pytest.mark.parametrize(
    ("name", "row_text"), [("paper/discussion", "not significant"), ("guides/leaderboard", "mnist-5")]
)
def test_a_phone_shows_each_row_of_a_table_whole(visit, name, row_text):
    rows = visit(name, 390).locator(".cell-output-display tbody tr", has_text=row_text)
    edges = rows.locator("th, td").evaluate_all(
        "cells => cells.map((cell) => cell.getBoundingClientRect().right)"
    )
    assert len(edges) > 20 and max(edges) <= 390


def test_no_page_of_the_manual_is_wider_than_a_phone(visit, pages):
    names = [path.relative_to(SITE).with_suffix("").as_posix() for path in pages]
    manual = [name for name in names if name.startswith(("guides/", "paper/")) or "/" not in name]
    assert [
        name for name in manual if visit(name, 390).evaluate("document.documentElement.scrollWidth") > 390
    ] == []
