"""Writes sidebar.yml from the folders: the manual first, and then the other chapters. `make docs` runs it."""

from pathlib import Path

import yaml

NBS = Path(__file__).parent

# The guides in reading order. Some are chapters that every user needs, and a new guide follows them all.
GUIDES = (
    "guides/widgets guides/next_month guides/scenarios "
    "guides/lora guides/language_model guides/fine_tuning guides/image_folders guides/regression "
    "training/saving training/starts training/export training/compiling cli/main "
    "guides/own_trainer guides/avalanche_to_paper guides/audit_methods guides/many_runs"
)
METHODS = "planning/best_model training/analytic training/distilling training/merging training/stage"
MEASUREMENTS = (
    "guides/best_leaderboard guides/order_left guides/leaderboard guides/ablations guides/error_rates "
    "guides/benchmarks guides/call_times"
)
# Each folder's title, and the pages to read first. Its other pages follow by name, so a new one needs no entry.
FOLDERS = {
    "data": ("Tasks and data", "tasks splitting loading"),
    "training": ("One run", "run joint problems language trainer"),
    "runs": ("Many runs", "orders tree external store"),
    "distances": ("Distances", ""),
    "auditing": ("Auditing", "audits reports rankings run_tables logs"),
    "planning": ("Planning", "goal cost race search forecast best choosing"),
    "paper": ("The experiments' code", "protocols findings resuming"),
    "widgets": ("The widgets' code", "gratings distances playground"),
    "cli": ("The commands' code", ""),
    "base": ("Statistics and plots", "stats plots"),
}


def _notebooks(pattern):
    return sorted(path.relative_to(NBS).as_posix() for path in NBS.glob(f"{pattern}.ipynb"))


def _in_order(*patterns):
    return list(dict.fromkeys(page for pattern in patterns for page in _notebooks(pattern)))


def manual():
    numbered = sorted(_in_order("paper/4_verdict", "paper/[0-9]*"), key=lambda page: page.partition("_")[0])
    measurements = _in_order(*MEASUREMENTS.split())
    guides = [page for page in _in_order(*GUIDES.split(), "guides/*") if page not in measurements]
    return [
        "index.ipynb",
        "which_call.ipynb",
        {"section": "Guides", "contents": guides},
        {"section": "Against forgetting", "contents": _in_order(*METHODS.split())},
        {"section": "Measurements", "contents": measurements},
        {"section": "The paper", "contents": [*numbered, "paper/reproduction.ipynb"]},
        "reference.ipynb",
    ]


def chapters():
    listed = [page for each in manual() if isinstance(each, dict) for page in each["contents"]]
    for folder, (title, first) in FOLDERS.items():
        pages = _in_order(*(f"{folder}/{name}" for name in [*first.split(), "*"]))
        if rest := [page for page in pages if page not in listed]:
            yield {"section": title, "contents": rest}


if __name__ == "__main__":
    contents = [*manual(), {"section": "The other chapters", "contents": list(chapters())}]
    sidebar = {"website": {"sidebar": {"contents": contents}}}
    (NBS / "sidebar.yml").write_text(yaml.dump(sidebar, sort_keys=False), encoding="utf-8")
