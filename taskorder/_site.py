"""Internal. nbdev runs this on each notebook on its way to the site. It is written by hand, not exported."""

import ast
import json
import re
from textwrap import dedent, shorten
from typing import Any

import taskorder
from taskorder._public import MODULES

_WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"
_SOURCE_LINK = re.compile(r"\[source\]\([^)]*\)\{[^}]*\}")  # dead without a repository URL

# nbdev links a name even within a link's text, and links every name to a heading, which only public ones have.
_NAME_LINK = re.compile(r"\[(`[^`]+`)\]\([^)]*\)")
_LINK_TEXT = re.compile(rf"\[(?:[^\[\]]|{_NAME_LINK.pattern})+\]\(")
_HEADING_LINK = re.compile(r"(\[`([\w.]+)`\]\([^)#]*\.html)#[^)]*")
# It also takes a plain word or a method for the function of that name, though `train` is a split too.
_WORD_LINK = re.compile(r"\[(`(?:[a-z]+|\w+\(\))`)\]\([^)]*\.html#[^)]*\)")
# The module in front of a type's name, which makes signatures hard to read.
_QUALIFIER = re.compile(
    r"\b(?:__main__|collections\.abc|typing|torch\.nn\.modules\.\w+|taskorder\.\w+\.\w+)\.(?=[A-Z])"
)
_SECTION = re.compile(r"^(Args|Attributes|Returns|Raises|Example):\n((?:    .*(?:\n+|$))+)", re.MULTILINE)
_CHECK = re.compile(r"\bassert\b|\btesting\.assert_|\b(?:raises|warns|patch)[.(]|\bpytest\b|\bunittest\b")


def is_internal(front_matter: dict[str, Any]) -> bool:
    "Whether a page's summary line says that it is about the package's insides."
    return str(front_matter.get("description", "")).startswith("Internal")


def _is_public(name: str) -> bool:
    return name in taskorder.__all__ or any(name in names for names in MODULES.values())


class SitePage:
    "Makes a page that needs no kernel and no network, with its module's source and its tests out of the way."

    def __init__(self, nb: Any) -> None:
        self.nb = nb
        self.exports = False
        self.documented: set[str] = set()
        self.paragraph = ""  # the latest, which a figure is taken to show

    def __call__(self, cell: Any) -> None:
        if cell.cell_type == "raw" and cell.idx_ == 0 and is_internal(self.nb.frontmatter_):
            cell.source = cell.source.replace("---\n", "---\nsearch: false\n", 1)
        elif cell.cell_type == "markdown":
            cell.source = _mended_links(cell.source)
            self.paragraph = cell.source.strip().split("\n\n")[-1]
        elif cell.cell_type == "code":
            self._code(cell)

    def _code(self, cell: Any) -> None:
        # nbdev documents every exported helper, and a function again for each of its overloads.
        if shown := re.search(r"^show_doc\(([\w.]+)\)$", cell.source, re.MULTILINE):
            if not _is_public(shown[1]) or shown[1] in self.documented:
                del cell["source"]
                return
            self.documented.add(shown[1])

        outputs = [output for output in cell.get("outputs", []) if "data" in output]
        for output in outputs:
            output["data"] = _static(output["data"])

        statements = _statements(cell.source)
        only_imports = statements and all(isinstance(each, ast.Import | ast.ImportFrom) for each in statements)
        if "default_exp" in cell.directives_ or (only_imports and "export" in cell.directives_):
            self.exports = True
            del cell["source"]
        elif "export" in cell.directives_:
            names = re.findall(r"^(?:(?:def|class) (\w+)|(\w+)(?::.*)? = )", cell.source, re.MULTILINE)
            listed = ", ".join(dict.fromkeys(f"`{''.join(name)}`" for name in names))
            cell.source = _folded(cell.source, f"Source of {listed}" if names else "Source")
        elif "exports" in cell.directives_:  # its docstring is on the page already
            cell.source = re.sub(r'(?<=:\n) +""".*?"""\n', "", cell.source, flags=re.DOTALL)
        elif only_imports and self.exports:
            cell.source = _folded(cell.source, "Imports for the examples")
        elif _CHECK.search(cell.source) and not re.search(
            r"^#\| (echo|code-fold):", cell.source, re.MULTILINE
        ):
            cell.source = (
                _example(cell.source, statements) if cell.get("outputs") else _folded(cell.source, "A check")
            )

        if any("image/png" in output["data"] for output in outputs) and "#| fig-alt:" not in cell.source:
            cell.source = f"#| fig-alt: {json.dumps(self._alt_text(), ensure_ascii=False)}\n{cell.source}"

    def _alt_text(self) -> str:
        words = re.sub(r"\]\([^)]*\)|<!--.*-->|[^\w\s.,:;'-]", "", self.paragraph)
        return shorten(f"A figure from {self.nb.frontmatter_['title']}. {words}".replace("`", ""), 300)

    def end(self) -> None:
        self.nb.metadata.pop("widgets", None)


def _statements(source: str) -> list[ast.stmt]:
    try:
        return ast.parse(source).body
    except SyntaxError:  # a cell with a magic
        return []


def _folded(source: str, summary: str) -> str:
    return f'#| code-fold: true\n#| code-summary: "{summary}"\n{source}'


def _example(source: str, statements: list[ast.stmt]) -> str:
    "A cell that shows a result, less its assertions. If its tests can't be cut out, it is folded whole."
    tests = [each for each in statements if re.match(r"assert\b|[\w.]*testing\.assert_", ast.unparse(each))]
    cut = {number for each in tests for number in range(each.lineno, (each.end_lineno or each.lineno) + 1)}
    kept = "\n".join(line for number, line in enumerate(source.split("\n"), 1) if number not in cut).strip()
    if _CHECK.search(kept) or len(tests) == len(statements):
        return _folded(source, "The code, with its checks")
    return re.sub(r"\n{4,}", "\n\n\n", kept)


def _mended_links(text: str) -> str:
    text = _LINK_TEXT.sub(lambda link: _NAME_LINK.sub(r"\1", link[0]), text)
    text = _WORD_LINK.sub(r"\1", text)
    return _HEADING_LINK.sub(lambda link: link[0] if _is_public(link[2]) else link[1], text)


def _section(found: re.Match[str]) -> str:
    "One section of a docstring, as Markdown."
    title, body = found[1], dedent(found[2]).strip()
    if title == "Example":
        return f"**Example**\n\n```python\n{body}\n```\n\n"
    if title != "Returns":
        body = re.sub(r"^(\S[^:\n]*):", r"- `\1`:", body, flags=re.MULTILINE)
    return f"**{title}**\n\n{body}\n\n"


def _static(bundle: dict[str, Any]) -> dict[str, Any]:
    kept = {kind: value for kind, value in bundle.items() if kind != _WIDGET_VIEW}
    if "text/markdown" in kept:
        text = _mended_links(_SOURCE_LINK.sub("", "".join(kept["text/markdown"])))
        return {"text/markdown": _SECTION.sub(_section, _QUALIFIER.sub("", text))}
    if "text/html" in kept:  # for any HTML output, Quarto would load scripts from a CDN
        return {"text/markdown": f"````{{=html}}\n{''.join(kept['text/html'])}\n````"}
    return kept
