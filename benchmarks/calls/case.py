"""A case is a call, what a user would write in its place, and two inputs to time them on."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Inputs(NamedTuple):
    """`make(size, folder)` builds the input of each size, and may keep files in the folder."""

    make: Callable[..., Any]
    sizes: dict[str, Any]  # by their description, the small one first


class Case(NamedTuple):
    """`extra` is the work that the call does and the peer doesn't. If they `agree`, their numbers are compared."""

    call: str
    inputs: Inputs
    ours: Callable[[Any], Any]
    peer: Callable[[Any], Any]
    about_peer: str
    extra: str = ""
    agree: bool = False
