"""Runs cells in a fresh child of an interpreter that has imported the slow libraries, as `nbdev-test` would run them.

Each line of input is a job in JSON, and each line of output is the exit code of its child.
"""

import faulthandler
import gc
import json
import os
import sys
from importlib import import_module

from execnb.shell import CaptureShell

SLOW_IMPORTS = [
    "datasets",
    "ipywidgets",
    "matplotlib.pyplot",
    "networkx",
    "peft",
    "scipy.stats",
    "statsmodels.api",
    "torch._dynamo",
    "torchvision",
    "transformers.modeling_utils",
]


def run(cells, folder, log, timeout):
    os.chdir(folder)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT), 1)
    os.dup2(1, 2)
    faulthandler.dump_traceback_later(timeout, exit=True)
    shell = CaptureShell(folder)
    for source in cells:
        shell.run(source)
        if shell.exc:
            print(source, flush=True)
            raise shell.exc


if __name__ == "__main__":
    for name in SLOW_IMPORTS:
        import_module(name)
    gc.freeze()  # or each child would copy and scan the libraries' objects
    for line in sys.stdin:
        if not (child := os.fork()):
            run(**json.loads(line))
            break
        print("exit", os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
