"""Each command beside a script that does the same. Both are new processes, so their imports count."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

from .case import Case, Inputs
from .tables import PATHS, SQUARES, STUDIES, TRIALS

_HERE = Path(__file__).parent


def _python(folder: Path, *arguments: str) -> None:
    path = os.pathsep.join([str(_HERE), str(_HERE.parents[1])])
    environment = os.environ | {"PYTHONPATH": path, "OMP_NUM_THREADS": "1", "MPLBACKEND": "Agg"}
    subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, check=True, capture_output=True)


def _command(words: str, inputs: Inputs, script: str, about: str, extra: str) -> Case:
    """In `words` and `script`, a name in braces is an attribute of the input."""
    return Case(
        "taskorder " + words.partition(" --tasks")[0].partition(" --steps")[0],
        inputs,
        lambda x: _python(x.folder, "-m", "taskorder", *words.format(**vars(x)).split()),
        lambda x: _python(x.folder, "-c", script.format(**vars(x))),
        about,
        extra,
    )


def _work(size: tuple[int, int], folder: Path) -> SimpleNamespace:
    return SimpleNamespace(tasks=size[0], steps=size[1], folder=folder)


WORK = Inputs(_work, {"3 tasks, 10 steps": (3, 10), "5 tasks, 150 steps": (5, 150)})
DEMOS = Inputs(_work, {"5 steps": (5, 5), "50 steps": (5, 50)})

_SIZE = "--tasks {tasks} --steps {steps} --jobs 1"
_PANDAS = "from by_pandas import *; "
_TORCH = "from by_torch import *; work = relu_net(), grating_tasks({tasks}), {steps}; "
_READS = "It imports Beautiful Soup to decode the file, and works out the table's dialect and layout."
_AUDITS = "It does all of `audit_runs` and `Audit.verdict`, and prints every order."
_STARTS = "It imports pandas and SciPy too, and checks the model and the data."

CASES = [
    _command(
        "--help",
        Inputs(_work, {"no input": (0, 0)}),
        "import argparse; argparse.ArgumentParser().print_help()",
        "argparse",
        "It builds every command's flags.",
    ),
    _command(
        "metrics table.csv",
        SQUARES,
        _PANDAS + "print(forgetting(pd.read_csv('table.csv', index_col=0)))",
        "pandas",
        _READS,
    ),
    _command(
        "path table.csv",
        PATHS,
        _PANDAS + "print(longest_path(pd.read_csv('table.csv', index_col=0)))",
        "pandas, and every order or OR-Tools",
        _READS,
    ),
    _command(
        "audit runs.csv",
        STUDIES,
        _PANDAS + "print(*summary(pd.read_csv('runs.csv')))",
        "pandas and SciPy",
        _AUDITS,
    ),
    _command(
        "audit logs.pyd --from-log",
        TRIALS,
        _PANDAS + "runs = mammoth_runs('logs.pyd'); print(order_test(runs), by_order(runs))",
        "a regular expression, pandas and SciPy",
        _AUDITS,
    ),
    _command(
        f"audit gratings {_SIZE} --orders 3 --seeds 2",
        WORK,
        _TORCH + "print(runs(6, *work))",
        "six plain runs",
        _STARTS,
    ),
    _command(
        f"order gratings {_SIZE}",
        WORK,
        _TORCH + "print(runs(2, *work))",
        "its budget of two plain runs",
        _STARTS,
    ),
    _command(
        f"train gratings {_SIZE}",
        WORK,
        _TORCH + "print(runs(3, *work))",
        "its budget of three plain runs",
        "It sets up and tries several methods, whose solves the budget doesn't count.",
    ),
    _command(
        "demo --steps {steps}",
        DEMOS,
        _TORCH
        + "import matplotlib.pyplot as plt; plt.plot(np.array(runs(16, *work))[:, -1]); plt.savefig('demo.png')",
        "as many plain runs, and a figure",
        _STARTS,
    ),
]
