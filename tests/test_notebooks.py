"""Every notebook's cells run, and the package is exactly what the notebooks export."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from nbdev.frontmatter import nb_frontmatter

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted(path for path in (ROOT / "nbs").rglob("*.ipynb") if ".ipynb_checkpoints" not in path.parts)
WRITTEN_BY_HAND = ["**/__init__.py", "__main__.py", "_public.py", "_site.py"]


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_cells_run(path, data_file):
    notebook = nbformat.read(path, 4)
    marks = nb_frontmatter(notebook)
    if marks.get("slow") and os.environ.get("TASKORDER_GUIDES") != "1":
        pytest.skip("downloads a model and trains for minutes; set TASKORDER_GUIDES=1 or run `make guides`")
    if "needs" in marks:
        data_file(marks["needs"])
    timeout = 1800 if marks.get("slow") else 300
    NotebookClient(notebook, timeout=timeout, resources={"metadata": {"path": path.parent}}).execute()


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
