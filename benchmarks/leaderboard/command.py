"""What the leaderboards' commands share."""

import argparse
import hashlib
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

import taskorder as to

ROOT = Path(__file__).parents[2]


@cache
def code_digest() -> str:
    "Finished plans are reused only by the code that made them."
    files = [*Path(to.__file__).parent.rglob("*.py"), *Path(__file__).parent.glob("*.py")]
    return hashlib.sha256(b"".join(file.read_bytes() for file in sorted(files))).hexdigest()[:16]


def kept(path: Path, rows: Callable[[], Iterable[dict[str, Any]]]) -> pd.DataFrame:
    "The table of these rows, which are computed only once."
    if not path.exists():
        pd.DataFrame(rows()).to_csv(path.with_suffix(".part"), index=False)
        path.with_suffix(".part").replace(path)
    return pd.read_csv(path)


def parsed(
    board: str, description: str, settings: Collection[str], only: Mapping[str, str] | None = None
) -> argparse.Namespace:
    """The command's arguments. Its work goes to results/`board`, and its tables to nbs/results/`board`.

    `only` gives the name and help of some flags, of which at most one may be set.
    """
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "settings", nargs="*", default=list(settings), metavar="SETTING", help=", ".join(settings)
    )
    parser.add_argument("--jobs", type=int, default=-1)
    parser.add_argument("--work", type=Path, default=ROOT / "results" / board, help="for resuming")
    parser.add_argument("--out", type=Path, default=ROOT / "nbs/results" / board)
    if only:
        flags = parser.add_mutually_exclusive_group()
        for flag, meaning in only.items():
            flags.add_argument(f"--{flag}", action="store_true", help=meaning)
    arguments = parser.parse_args()
    if unknown := set(arguments.settings) - set(settings):
        parser.error(f"Unknown setting {min(unknown)!r}. Use any of: {', '.join(settings)}.")
    for folder in (arguments.work, arguments.out):
        folder.mkdir(parents=True, exist_ok=True)
    return arguments
