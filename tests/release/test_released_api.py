"""A program written against a release keeps working: nothing in its api.json is gone, moved or changed."""

import json
from importlib import import_module
from pathlib import Path

import pytest
import surface

SHOWN = json.loads((Path(__file__).parent / "687c094/api.json").read_text())
pytestmark = pytest.mark.xdist_group("released names")


@pytest.fixture(params=["79eb5bb", "687c094"])
def released(request):
    return json.loads((Path(__file__).parent / request.param / "api.json").read_text())


@pytest.fixture(scope="module")
def tables():
    return surface.tables()


def still_fits(released, current):
    """Whether every call of the `released` parameters means the same under the `current` ones."""
    if released is None or current is None:
        return released == current
    positional, now_positional = ([p for p in each if "POSITIONAL" in p[1]] for each in (released, current))
    added = [p for p in current if p not in released]
    return (
        all(parameter in current for parameter in released)
        and positional == now_positional
        and all(default != "required" or kind == "VAR_KEYWORD" for _, kind, default in added)
    )


@pytest.mark.parametrize(
    ("changed", "fits"),
    [
        (lambda a, b=1, *, c=2, new=0: None, True),
        (lambda a, b=1, *, c=2, new: None, False),
        (lambda a, new=0, b=1, *, c=2: None, False),
        (lambda a, b=5, *, c=2: None, False),
        (lambda a, *, b=1, c=2: None, False),
        (lambda renamed, b=1, *, c=2: None, False),
    ],
)
def test_the_comparison_notices_a_break(changed, fits):
    assert still_fits(surface.parameters(lambda a, b=1, *, c=2: None), surface.parameters(changed)) == fits


def without_module(path, api):
    return path.removeprefix(
        max((f"{each}." for each in api["modules"] if path.startswith(f"{each}.")), key=len)
    )


def test_names_and_signatures(released):
    """A name is promised under the path that the reference shows."""
    current = surface.signatures(SHOWN["modules"])
    homes = {without_module(path, SHOWN): path for path in SHOWN["signatures"]}
    then = {homes[without_module(path, released)]: each for path, each in released["signatures"].items()}
    assert [path for path in then if path not in current] == []
    assert [path for path in then if not still_fits(then[path], current[path])] == []


def test_every_path_is_a_file_and_gives_one_object():
    package = import_module("taskorder")
    for module in map(import_module, SHOWN["modules"][1:]):
        assert getattr(package, module.__name__.removeprefix("taskorder.")) is module
        assert Path(module.__file__).is_file()
        for name in set(module.__all__) & set(package.__all__):
            assert getattr(module, name) is getattr(package, name)


def test_command_line_flags(released):
    current = surface.flags()
    for flag, then in released["flags"].items():
        choices = current[flag]["choices"]
        assert choices is None or (then["choices"] and set(then["choices"]) <= set(choices)), flag
        assert current[flag] | {"choices": None} == then | {"choices": None}, flag
    commands = {flag.split()[0] for flag in released["flags"]}
    added = [flag for flag in current if flag not in released["flags"] and flag.split()[0] in commands]
    assert [flag for flag in added if current[flag]["required"]] == []


def test_tables_start_with_the_released_columns(released, tables):
    then = released["tables"]
    assert {name: tables[name][: len(columns)] for name, columns in then.items()} == then
