"""The installed package works away from the checkout, with no development tools."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_demo_runs_from_an_install(route, tmp_path):
    source, site, blocked = tmp_path / "source", tmp_path / "site", tmp_path / "blocked"
    shutil.copytree(ROOT / "taskorder", source / "taskorder", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("settings.ini", "setup.py", "pyproject.toml", "MANIFEST.in", "README.md"):
        shutil.copy(ROOT / name, source)
    if route == "wheel":
        run(sys.executable, "-m", "build", source)  # builds the wheel from the sdist, so it tests both
        (requirement,) = source.glob("dist/*.whl")
    else:
        for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "test"]):
            run("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", *command, cwd=source)
        requirement = f"git+{source.as_uri()}"
    # Dependencies come from this environment, since torch is gigabytes. The extras are made to fail.
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", site, requirement)
    blocked.mkdir()
    for name in ("nbdev", "fastcore", "ortools", "dask", "distributed", "pytest", "psutil"):
        (blocked / f"{name}.py").write_text("raise ImportError('not installed')")

    away = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [site, blocked]))}}
    assert run(sys.executable, "-c", "import taskorder; print(taskorder.__file__)", **away).startswith(
        str(site)
    )
    views = [{file.name for file in root.glob("taskorder/widgets/views/*")} for root in (site, ROOT)]
    assert views[0] == views[1] >= {"shared.js", "style.css"}
    result = json.loads(run(sys.executable, site / "bin/taskorder", "demo", "--steps", 20, "--json", **away))
    assert sorted(result["order"]) == ["G0", "G1", "G2", "G3", "G4"]
    assert (tmp_path / "taskorder-demo.png").read_bytes().startswith(b"\x89PNG")
