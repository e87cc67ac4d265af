"""Writes sidebar.yml from the folders: the manual's pages first, and then the internal ones. `make docs` runs it."""

from pathlib import Path
from typing import Any

import yaml
from fastcore.nbio import nb_frontmatter, read_nb

from taskorder._site import is_internal

NBS = Path(__file__).parent

# Each folder's title, and the pages to read first. Its other pages follow by name, so a new one needs no entry.
FOLDERS = {
    "guides": (
        "Guides",
        "widgets lora language_model fine_tuning image_folders regression own_trainer avalanche_to_paper "
        "audit_methods many_runs best_leaderboard leaderboard ablations error_rates benchmarks",
    ),
    "paper": ("The paper", "4_verdict 4_discussion reproduction"),
    "data": ("Tasks and data", "tasks splitting loading"),
    "training": ("One run", "problems problem saving continual stage trainer"),
    "runs": ("Many runs", "orders external tree"),
    "distances": ("Distances", "measures"),
    "auditing": ("Auditing", "audits reports rankings run_tables"),
    "planning": ("Planning", "best_model best goal choosing plan tree_search planners"),
    "widgets": ("The widgets' code", "gratings distances playground"),
    "cli": ("Command line", ""),
    "base": ("Statistics and plots", "stats plots"),
}


def _number(path: Path) -> str:
    "The number of a section of the paper, which sorts before all else."
    return path.stem.partition("_")[0] if path.stem[0].isdigit() else "none"


def _sections(internal: bool) -> list[dict[str, Any]]:
    sections = []
    for folder, (title, first) in FOLDERS.items():
        places = {name: place for place, name in enumerate(first.split())}
        ranked = sorted(
            (_number(path), places.get(path.stem, len(places)), path)
            for path in (NBS / folder).glob("*.ipynb")
            if is_internal(nb_frontmatter(read_nb(path))) == internal
        )
        if ranked:
            sections.append({"section": title, "contents": [f"{folder}/{path.name}" for *_, path in ranked]})
    return sections


if __name__ == "__main__":
    contents = [
        "index.ipynb",
        "which_call.ipynb",
        "reference.ipynb",
        *_sections(internal=False),
        {"section": "Internals", "contents": _sections(internal=True)},
    ]
    sidebar = {"website": {"sidebar": {"contents": contents}}}
    (NBS / "sidebar.yml").write_text(yaml.dump(sidebar, sort_keys=False), encoding="utf-8")
