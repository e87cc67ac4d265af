"""Replaces the built site's search index by one of prose alone, for search.html to rank. `make docs` runs it."""

import json
import re
from pathlib import Path

from bs4 import BeautifulSoup

SITE = Path(__file__).parents[1] / "_docs"


def words(element):
    return " ".join(element.get_text().split()) if element else ""


def entries(page, in_manual):
    "One entry for each section of a page, and one for what comes before them."
    html = (SITE / page).read_text(encoding="utf-8")
    prose = re.sub(r"<(pre|annotation|script|style)\b.*?</\1>", "", html[html.index("<main") :], flags=re.S)
    main = BeautifulSoup(prose, "html.parser").main
    title = words(main.select_one("h1").extract())
    for noise in main.select(
        "nav, .in-reference, .cell-output-display, math[display=block], thead, .entry summary"
    ):
        noise.extract()
    for part in [*reversed(main.select("section[id]")), main]:  # inner sections leave their parents first
        is_top = part is main
        names = " ".join(map(words, part.select("summary code")))
        for cell in part.select("details.code-fold"):
            cell.extract()
        yield {
            "href": page if is_top else f"{page}#{part['id']}",
            "title": title,
            "section": "" if is_top else words(part.find(re.compile(r"h\d")).extract()),
            "text": words(part.extract()),
            "names": names,
            "manual": in_manual,
        }


if __name__ == "__main__":
    sidebar = (SITE / "index.html").read_text(encoding="utf-8").partition('id="quarto-sidebar"')[2]
    first = re.findall(r'href="\./([^"]+)"', sidebar[: sidebar.index(">The other chapters<")])
    pages = sorted(path.relative_to(SITE).as_posix() for path in SITE.rglob("*.html"))
    index = [entry for page in pages for entry in reversed([*entries(page, page in first)])]
    (SITE / "search.json").write_text(json.dumps(index, ensure_ascii=False), encoding="utf-8")
