"""The notebooks stay readable, and the public docstrings stay complete and true."""

import doctest
import inspect
import re
import runpy
from importlib import import_module
from pathlib import Path

import nbformat
import pytest

import taskorder as to
from taskorder._public import MODULES

NBS = Path(__file__).parents[1] / "nbs"
NOTEBOOKS = {path: nbformat.read(path, 4) for path in sorted(NBS.glob("[!.]*/*.ipynb"))}
PUBLIC = {name: getattr(to, name) for name in to.__all__} | {
    name: getattr(import_module(f"taskorder.{path}"), name)
    for path, names in MODULES.items()
    for name in names
}
MAIN_CALLS = (
    "train train_orders choose_order audit audit_runs task_distances read_store best_path Learner Task"
)


def code(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def test_no_cell_is_over_90_lines():
    lengths = {
        path: max((len(c.source.splitlines()) for c in code(nb)), default=0) for path, nb in NOTEBOOKS.items()
    }
    assert len(lengths) > 50 and {path.stem: n for path, n in lengths.items() if n > 90} == {}


def test_every_exporting_notebook_is_in_its_modules_folder_and_shows_a_result():
    exporting = 0
    for path, notebook in NOTEBOOKS.items():
        if found := re.search(r"default_exp ([\w.]+)", "".join(cell.source for cell in code(notebook))):
            exporting += 1
            is_section = path.parent.name == "paper" and path.stem[0].isdigit()
            assert is_section or found[1] in (path.stem, f"{path.parent.name}.{path.stem}")
            assert any(cell.outputs and "#| hide" not in cell.source for cell in code(notebook)), path
    assert exporting == len(list(Path(to.__file__).parent.rglob("[a-z]*.py"))) <= 100


def test_the_front_page_states_the_measured_results_in_words():
    front_page = nbformat.read(NBS / "index.ipynb", 4)
    headlines = runpy.run_path(str(NBS / "_headlines.py"))["headlines"]()
    assert headlines in [cell.source for cell in front_page.cells], "run `make readme`"
    assert not any(re.search(r"#\| (hide|exec_doc)", cell.source) for cell in code(front_page))


@pytest.mark.parametrize("name", PUBLIC)
def test_a_docstring_names_every_argument_and_its_example_runs(name):
    value = PUBLIC[name]
    methods = [
        member for key, member in inspect.getmembers(value) if key[0] != "_" and inspect.isfunction(member)
    ]
    for documented in [value, *methods] if name != "Stage" else methods:  # users never make a Stage
        text = inspect.getdoc(documented) or ""
        arguments = [
            each for each in inspect.signature(documented).parameters if each != "self" and each[0] != "_"
        ]
        assert (
            text and [each for each in arguments if not re.search(rf"^\s+\**{each}\b.*:", text, re.M)] == []
        )

    runner = doctest.DocTestRunner()
    for example in doctest.DocTestFinder().find(value, globs={"to": to}):
        runner.run(example)
    assert runner.failures == 0 and (runner.tries > 0 or name not in MAIN_CALLS.split())
