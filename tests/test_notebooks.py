"""Every notebook's cells run, so do its examples alone, and the package is exactly what the notebooks export."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import tiny
from fastcore.nbio import mk_cell, new_nb, read_nb, write_nb
from nbdev.frontmatter import nb_frontmatter
from nbdev.processors import FilterDefaults

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted(path for path in (ROOT / "nbs").rglob("*.ipynb") if ".ipynb_checkpoints" not in path.parts)
# The pages whose examples lack some of the notebook's code. On the others, they are the notebook.
ABRIDGED = [path for path in NOTEBOOKS if re.search(r"#\| (export|hide)|pytest", path.read_text("utf-8"))]
WRITTEN_BY_HAND = ["**/__init__.py", "__main__.py", "_public.py"]


def page_id(path):
    return f"{path.parent.name}/{path.stem}"


def code(notebook):
    return [cell.source for cell in notebook.cells if cell.cell_type == "code"]


def examples(notebook):
    """The code that the site shows, apart from a module's source and the folded checks."""
    FilterDefaults()(notebook)
    apart = re.compile(r'^#\| (code-summary: "(Source|A check)|echo:)', re.M)
    return [source for source in code(notebook) if not apart.search(source)]


@pytest.fixture(scope="module")
def interpreter():
    command = [sys.executable, Path(__file__).with_name("forked_cells.py")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield process


@pytest.fixture
def run_cells(interpreter, tmp_path):
    """Runs cells from top to bottom in a process of their own, and returns what went wrong, if anything did."""

    def run(cells, folder, timeout=600):
        log = tmp_path / "log"
        log.write_text("")
        job = {"cells": cells, "folder": str(folder), "log": str(log), "timeout": timeout}
        print(json.dumps(job), file=interpreter.stdin, flush=True)
        status = next(line.strip() for line in interpreter.stdout if line.startswith("exit "))
        return None if status == "exit 0" else f"{status}\n{log.read_text()}"

    return run


@pytest.fixture
def check_page(run_cells, data_file):
    def check(path, cells_of):
        notebook = read_nb(path)
        marks = nb_frontmatter(notebook)
        if marks.get("slow") and os.environ.get("TASKORDER_GUIDES") != "1":
            pytest.skip(
                "downloads a model and trains for minutes; set TASKORDER_GUIDES=1 or run `make guides`"
            )
        if marks.get("compiles") and not tiny.can_compile():
            pytest.skip("needs g++, and a torch that can trace a backward pass")
        if "needs" in marks:
            data_file(marks["needs"])
        cells = cells_of(notebook)
        if cells and (failure := run_cells(cells, path.parent, 3600 if marks.get("slow") else 600)):
            pytest.fail(failure, pytrace=False)

    return check


@pytest.mark.parametrize("path", NOTEBOOKS, ids=page_id)
def test_cells_run(path, check_page):
    check_page(path, code)


@pytest.mark.parametrize("path", ABRIDGED, ids=page_id)
def test_examples_run_as_the_site_shows_them(path, check_page):
    check_page(path, examples)


def test_a_failing_cell_is_reported_and_no_page_sees_anothers_names(run_cells, tmp_path):
    assert run_cells(["import torch", "torch.mark = mark = 1"], tmp_path) is None
    assert "NameError" in run_cells(["mark", "pass"], tmp_path)
    assert "AttributeError" in run_cells(["import torch", "torch.mark"], tmp_path)
    assert "exit 3" in run_cells(["import os", "os._exit(3)"], tmp_path)


def test_the_site_shows_what_an_example_needs_and_no_test(tmp_path):
    cells = [
        "#| default_exp metrics",
        "#| export\nimport math\nimport os\n\n\ndef forgetting(): ...\ndef helper(): ...",
        "import json\n\nimport pytest",
        "#| hide\nsize = 2\nassert size",
        "#| hide\nunused = 3",
        "with pytest.raises(ValueError):\n    json.loads('')",
        "[math.sqrt(size) for _ in (forgetting, helper)]",
    ]
    write_nb(new_nb([mk_cell("# Title", "markdown"), *map(mk_cell, cells)]), tmp_path / "page.ipynb")
    notebook = read_nb(tmp_path / "page.ipynb")
    assert examples(notebook) == [
        "import math\n\nfrom taskorder import forgetting\nfrom taskorder.metrics import helper",
        "size = 2",
        cells[-1],
    ]


def test_export_is_fresh(tmp_path):
    shutil.copytree(ROOT / "nbs", tmp_path / "nbs", ignore=shutil.ignore_patterns("results", "_quarto.yml"))
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    for pattern in WRITTEN_BY_HAND:
        for path in (ROOT / "taskorder").glob(pattern):
            (copy := tmp_path / path.relative_to(ROOT)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, copy)
    environment = {name: value for name, value in os.environ.items() if name != "IN_TEST"}
    subprocess.run(
        [Path(sys.executable).with_name("nbdev-export")], cwd=tmp_path, env=environment, check=True
    )

    fresh, committed = (
        {str(p.relative_to(root)): p.read_bytes() for p in (root / "taskorder").rglob("*.py")}
        for root in (tmp_path, ROOT)
    )
    stale = sorted(name for name in fresh | committed if fresh.get(name) != committed.get(name))
    assert not stale, "run `make export`, and delete modules whose notebook is gone"
