"""Run the named benchmarks, or all of them, and write each one's table to nbs/results/benchmarks/."""

import platform
import sys
from functools import partial
from pathlib import Path

import pandas as pd
import torch
from joblib import cpu_count

from taskorder.training.fast_paths import blas_kernels

from . import (
    all_intents,
    calls,
    frozen,
    images,
    lora,
    months,
    overheads,
    paths,
    planning,
    resnet,
    shares,
    step,
    study,
    widgets,
    workers,
)

BENCHMARKS = {
    "step": step.relu_net_step,
    "study": partial(study.study_times, "relu"),
    "mlp-study": partial(study.study_times, "mlp"),
    "cnn-step": step.cnn_steps,
    "cnn-study": partial(study.study_times, "cnn"),
    "lora": lora.audit_times,
    "overheads": overheads.training_times,
    "shares": shares.time_shares,
    "embed": images.embedding_times,
    "folders": images.folder_times,
    "workers": workers.call_times,
    "scaling": study.scaling,
    "frozen": frozen.sizes,
    "resnet": resnet.step_times,
    "bfloat16": resnet.bfloat16_effect,
    "paths": paths.solve_times,
    "planning": planning.wall_times,
    "search": planning.search_times,
    "calls": calls.call_times,
    "widgets": widgets.redraw_times,
    "months": months.first_and_tenth,
    "all-intents": all_intents.fine_tuning,
}
RESULTS = Path(__file__).parents[1] / "nbs/results/benchmarks"


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    lines = [line for line in info.read_text().splitlines() if "model name" in line] if info.exists() else []
    processor = lines[0].partition(":")[2].strip() if lines else platform.processor()
    blas = f"OpenBLAS kernel {'/'.join(sorted(blas_kernels()))}" if blas_kernels() else "no OpenBLAS"
    return f"{processor}, {cpu_count()} cores, torch {torch.__version__.partition('+')[0]}, {blas}"


names = sys.argv[1:] or list(BENCHMARKS)
if unknown := set(names) - set(BENCHMARKS):
    sys.exit(f"Unknown benchmark {min(unknown)!r}. Use any of: {', '.join(BENCHMARKS)}.")
RESULTS.mkdir(parents=True, exist_ok=True)
for name in names:
    table = pd.DataFrame(BENCHMARKS[name]())
    print(f"\n{name}\n{table.to_string(index=False)}", flush=True)
    table.assign(hardware=hardware()).to_csv(RESULTS / f"{name}.csv", index=False, float_format="%.5g")
