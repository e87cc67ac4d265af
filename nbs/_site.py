"""nbdev runs this on each notebook on its way to the site. `make docs` puts it on the path."""

import ast
import json
import re
import symtable
import sys
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain, groupby
from textwrap import fill, shorten
from typing import Any

from execnb.shell import CaptureShell
from fastcore.nbio import mk_cell

import taskorder
from nbs._sidebar import GUIDES
from taskorder._public import MODULES

_AT_THE_TOP = vars(taskorder)["__all__"]  # which the package's stub doesn't declare
_PUBLIC = {*_AT_THE_TOP, *(name for names in MODULES.values() for name in names)}
_SMALL = 40  # lines of source that are shown without a click
_WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"

# nbdev links a name even within a link's text, and always to a heading, which no name has.
_NAME_LINK = re.compile(r"\[(`[^`]+`)\]\([^)]*\)")
_LINK_TEXT = re.compile(rf"\[(?:[^\[\]]|{_NAME_LINK.pattern})+\]\(")
_HEADING_LINK = re.compile(r"\[`([\w.]+)`\]\(([^)#]*\.html)#[^)]*\)")
# It also takes a plain word or a method for the function of that name, though `train` is a split too.
_WORD_LINK = re.compile(r"\[(`(?:[a-z]+|\w+\(\))`)\]\([^)]*\.html#[^)]*\)")
# It leaves `to.name` alone. Code blocks, headings and links are matched too, so as to skip them.
_CALL = re.compile(r"(?s:```.*?```)|^#.*|\[(?:`[^`]*`|[^\]`])*\]\(|`(?:to\.(\w+))?[^`]*`", re.MULTILINE)
_TEST_TOOLS = ("pytest", "unittest", "hypothesis")


class SitePage:
    "Makes a page that needs no kernel and no network, and whose examples run as they are shown."

    def __init__(self, nb: Any) -> None:
        self.nb = nb
        self.paragraph = ""  # the latest, which a figure is taken to show

    def begin(self) -> None:
        code = [cell for cell in self.nb.cells if cell.cell_type == "code"]
        _run([cell for cell in code if "exec_doc" in cell.directives_])
        before = _show_examples(code, _imports(code))
        is_guide = _module(code).replace(".", "/") in GUIDES.split()  # read for its use, not for its source
        cells = []
        for cell in self.nb.cells:
            if cell.cell_type == "code" and cell.directives_.keys() & {"hide", "default_exp"}:
                continue
            if cell.cell_type == "code" and cell.directives_.get("output") == "asis":
                cell = _as_text(cell)
            if cell.cell_type == "code" and _is_exported(cell):
                cells += _show_source(cell, is_guide)
            cells += [*before.get(cell.get("idx_"), []), cell]
        self.nb.cells = cells
        self.nb.metadata.pop("widgets", None)

    def __call__(self, cell: Any) -> None:
        if cell.cell_type == "markdown":
            cell.source = _CALL.sub(_linked_call, _mended_links(cell.source))
            self.paragraph = cell.source.strip().split("\n\n")[-1]
        outputs = [output for output in cell.get("outputs", []) if "data" in output]
        for output in outputs:
            output["data"] = _static(output["data"])
        if any("image/png" in output["data"] for output in outputs) and "#| fig-alt:" not in cell.source:
            cell.source = f"#| fig-alt: {json.dumps(self._alt_text(), ensure_ascii=False)}\n{cell.source}"

    def _alt_text(self) -> str:
        words = re.sub(r"\]\([^)]*\)|<!--.*-->|[^\w\s.,:;'-]", "", self.paragraph)
        return shorten(f"A figure from {self.nb.frontmatter_['title']}. {words}".replace("`", ""), 300)


def _run(cells: list[Any]) -> None:
    "Refresh these cells' outputs. All others are shown as they were stored."
    if cells:
        shell = CaptureShell()
        for cell in cells:
            shell.cell(cell)
            if shell.exc:
                raise shell.exc


def _as_text(cell: Any) -> Any:
    "A cell's Markdown output as part of the page, since only there do headings reach the table of contents."
    return mk_cell("".join(cell.outputs[0]["data"]["text/markdown"]), "markdown")


def _module(cells: list[Any]) -> str:
    return next((cell.directives_["default_exp"] for cell in cells if "default_exp" in cell.directives_), "")


def _is_exported(cell: Any) -> bool:
    return bool(cell.directives_.keys() & {"export", "exports", "exporti"})


def _statements(cell: Any) -> list[ast.stmt]:
    try:
        return ast.parse(cell.source).body
    except SyntaxError:  # a cell with a magic
        return []


def _is_import(statement: ast.AST) -> bool:
    return isinstance(statement, ast.Import | ast.ImportFrom)


def _lines(statement: ast.stmt) -> range:
    first = min(each.lineno for each in [statement, *getattr(statement, "decorator_list", [])])
    return range(first, (statement.end_lineno or first) + 1)


def _fold(cell: Any, summary: str, is_open: bool = False) -> None:
    source = re.sub(r"^#\| code-(fold|summary):.*\n", "", cell.source, flags=re.MULTILINE)
    cell.source = f'#| code-fold: {"show" if is_open else "true"}\n#| code-summary: "{summary}"\n{source}'


def _show_source(cell: Any, is_folded: bool) -> list[Any]:
    "Label an exported cell, and return the cell that leads from its public names to the reference."
    statements = _statements(cell)
    defined = [each.name for each in statements if isinstance(each, ast.FunctionDef | ast.ClassDef)]
    names = dict.fromkeys(name for each in statements if not _is_import(each) for name in _bound(each))
    is_setup = not names or (not defined and any(map(_is_import, statements)))
    public = [name for name in dict.fromkeys(defined) if name in _PUBLIC]
    if public:  # the reference has the rest of the docstring
        cell.source = re.sub(
            r'(?<=:\n)( +r?""")(.*?)(?:\n\n.*?)?"""\n', r'\1\2"""\n', cell.source, flags=re.S
        )
    listed = ", ".join(f"`{name}`" for name in names)
    is_small = cell.source.count("\n") < _SMALL or "exports" in cell.directives_
    is_open = is_small and not is_setup and not is_folded
    _fold(cell, "Source of the module's setup" if is_setup else f"Source of {listed}", is_open)
    links = ", ".join(f"[`{name}`](/reference.ipynb#{name}){{#{name.lower()}}}" for name in public)
    return [mk_cell(f"::: in-reference\nIn the reference: {links}\n:::", "markdown")] if public else []


@lru_cache(1024)
def _scope(statement: ast.stmt) -> symtable.SymbolTable:
    return symtable.symtable(ast.unparse(statement), "cell", "exec")


def _bound(statement: ast.stmt) -> list[str]:
    "The global names that a statement sets."
    symbols = _scope(statement).get_symbols()
    return [each.get_name() for each in symbols if each.is_assigned() or each.is_imported()]


def _globals_read(scope: symtable.SymbolTable) -> Iterator[str]:
    yield from (each.get_name() for each in scope.get_symbols() if each.is_referenced() and each.is_global())
    for child in scope.get_children():
        yield from _globals_read(child)


def _needed(statement: ast.stmt) -> set[str]:
    "The global names that must be set before a statement."
    if isinstance(statement, ast.AugAssign):
        return {*_globals_read(_scope(statement)), *_bound(statement)}
    read = set(_globals_read(_scope(statement)))
    return read if isinstance(statement, ast.Assign) else read - set(_bound(statement))


def _imports(cells: list[Any]) -> dict[str, list[tuple[str, str]]]:
    "For each name that the page imports or exports, the module (if any) and the name to import it by."
    module = _module(cells)
    found: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for cell in cells:
        # The body of an `if` counts too, for the imports under `TYPE_CHECKING`.
        blocks = [each.body if isinstance(each, ast.If) else [each] for each in _statements(cell)]
        for statement in chain(*blocks):
            if isinstance(statement, ast.Import):
                for alias in statement.names:
                    found[alias.asname or alias.name.partition(".")[0]].append(("", ast.unparse(alias)))
            elif isinstance(statement, ast.ImportFrom):
                for alias in statement.names:
                    found[alias.asname or alias.name] = [(statement.module or "", ast.unparse(alias))]
            elif _is_exported(cell):
                found |= {name: [(f"taskorder.{module}", name)] for name in _bound(statement)}
    return dict(found)


def _import_cell(wanted: list[tuple[str, str]]) -> Any:
    "Sorted imports, with each public name at its public path."
    by_module = defaultdict(set)
    for module, name in wanted:
        is_top = module.startswith("taskorder.") and name in _AT_THE_TOP
        by_module["taskorder" if is_top else module].add(name)
    lines = [f"import {name}" for name in sorted(by_module.pop("", []))]
    for module, names in sorted(by_module.items()):
        listed = ", ".join(sorted(names))
        if len(module + listed) > 90:
            listed = f"(\n{fill(listed, 100, initial_indent='    ', subsequent_indent='    ')}\n)"
        lines.append(f"from {module} import {listed}")

    def section(line: str) -> tuple[bool, bool]:
        package = line.split()[1].partition(".")[0]
        return package not in sys.stdlib_module_names, package == "taskorder"

    cell = mk_cell("\n\n".join("\n".join(group) for _, group in groupby(sorted(lines, key=section), section)))
    cell.directives_ = {}
    return cell


def _is_check(statement: ast.stmt) -> bool:
    "Whether a statement does nothing but assert."
    if isinstance(statement, ast.For | ast.If | ast.With):
        return all(map(_is_check, [*statement.body, *getattr(statement, "orelse", [])]))
    return bool(re.match(r"assert\b|[\w.]*\bassert_\w+\(", ast.unparse(statement)))


def _show_examples(cells: list[Any], imports: dict[str, list[tuple[str, str]]]) -> dict[int, list[Any]]:
    """Cut the checks out of the examples, and return the cell of imports by the index of the cell that it precedes.

    It goes from the last cell to the first, so that a hidden cell or a check is shown if an example needs it.
    """
    tools = {
        name
        for name, ways in imports.items()
        if any((module or alias).startswith(_TEST_TOOLS) for module, alias in ways)
    }
    cells = [cell for cell in cells if not _is_exported(cell) and cell.directives_.get("echo") != "false"]
    needed: set[str] = set()
    first = None
    for cell in reversed(cells):
        statements = _statements(cell)
        if statements and all(map(_is_import, statements)):
            cell.directives_["hide"] = ""
            continue
        is_hidden = "hide" in cell.directives_
        tests = [each for each in statements if (_needed(each) | set(_bound(each))) & tools]
        rest = [each for each in statements if each not in tests and not _is_check(each)]
        sets = {
            name for each in statements if each not in tests and not _is_import(each) for name in _bound(each)
        }
        lost = {name for each in tests for name in _bound(each)}
        has_result = rest and (cell.get("outputs") or isinstance(rest[-1], ast.Expr))
        is_check = len(rest) < len(statements) and (
            not has_result or any(_needed(each) & lost for each in rest)
        )
        if (is_hidden or is_check) and not sets & needed:
            _fold(cell, "A check")
            continue
        if is_hidden:
            del cell.directives_["hide"]
            cell.outputs = []
            cell.source = re.sub(
                r"^#\| hide.*", "", cell.source, flags=re.MULTILINE
            )  # keeps the lines' numbers
        cut: set[int] = set()
        for statement in reversed(statements):
            is_spare = _is_check(statement) or _needed(statement) & lost
            if statement in tests or (is_spare and not needed & set(_bound(statement))):
                cut.update(_lines(statement))
            else:
                needed = needed - set(_bound(statement)) | _needed(statement)
        kept = [line for number, line in enumerate(cell.source.split("\n"), 1) if number not in cut]
        cell.source = re.sub(r"\n{4,}", "\n\n\n", "\n".join(kept).strip())
        first = cell if statements else first
    wanted = [way for name in needed for way in imports.get(name, [])]
    if not wanted or first is None:
        return {}
    imported = _import_cell(wanted)
    if "code-fold" in first.directives_:  # a page of results
        _fold(imported, "Imports")
    return {first.idx_: [imported]}


def _linked_call(code: re.Match[str]) -> str:
    return f"[{code[0]}](/reference.html#{code[1]})" if code[1] in _AT_THE_TOP else code[0]


def _mended_links(text: str) -> str:
    text = _LINK_TEXT.sub(lambda link: _NAME_LINK.sub(r"\1", link[0]), text)
    text = _WORD_LINK.sub(r"\1", text)
    return _HEADING_LINK.sub(
        lambda link: f"[`{link[1]}`]({f'/reference.html#{link[1]}' if link[1] in _PUBLIC else link[2]})", text
    )


def _static(bundle: dict[str, Any]) -> dict[str, Any]:
    kept = {kind: value for kind, value in bundle.items() if kind != _WIDGET_VIEW}
    if "text/markdown" in kept:
        return {"text/markdown": _mended_links("".join(kept["text/markdown"]))}
    if "text/html" in kept:  # for any HTML output, Quarto would load scripts from a CDN
        return {"text/markdown": f"````{{=html}}\n{''.join(kept['text/html'])}\n````"}
    return kept
