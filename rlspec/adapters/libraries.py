"""The libraries that `rlspec audit` has adapters for.

An adapter is a module of rlspec.adapters with two names. `subjects()` yields a Subject for each class and
setting. `NOT_CHECKED` maps each class or option that it leaves out to the reason.
"""

import importlib
import re
from dataclasses import dataclass
from importlib import metadata
from types import ModuleType

from rlspec.checking.locating import describe_exception


@dataclass(frozen=True)
class Library:
    """It is supported from the release `oldest` up to, but not including, `beyond`."""

    module: str
    distribution: str
    oldest: tuple[int, int]
    beyond: tuple[int, int]


LIBRARIES = {
    "sb3": Library("rlspec.adapters.sb3", "stable-baselines3", (2, 7), (3, 0)),
    "torchrl": Library("rlspec.adapters.torchrl", "torchrl", (0, 15), (0, 17)),
    "skrl": Library("rlspec.adapters.skrl", "skrl", (2, 0), (3, 0)),
    "tianshou": Library("rlspec.adapters.tianshou", "tianshou", (2, 0), (3, 0)),
    "d3rlpy": Library("rlspec.adapters.d3rlpy", "d3rlpy", (2, 7), (3, 0)),
    "pyribs": Library("rlspec.adapters.buffers.pyribs", "ribs", (0, 12), (0, 14)),
    "rlax": Library("rlspec.adapters.rlax", "rlax", (0, 1), (0, 2)),
}


def adapter(name: str) -> ModuleType:
    """`name` is a key of LIBRARIES, or the name that the library is installed by."""
    wanted = name.lower().replace("_", "-")
    library = next((x for key, x in LIBRARIES.items() if wanted in (key, x.distribution)), None)
    if library is None:
        raise LookupError(
            f"there is no adapter for {name!r}; there are: {', '.join(LIBRARIES)}. "
            "For your own agent, write FILE.py:FUNCTION KIND"
        )
    try:
        version = metadata.version(library.distribution)
    except metadata.PackageNotFoundError:
        raise LookupError(
            f"{library.distribution} is not installed: pip install {library.distribution}"
        ) from None
    if not library.oldest <= tuple(map(int, re.findall(r"\d+", version)[:2])) < library.beyond:
        span = "from {}.{} and before {}.{}".format(*library.oldest, *library.beyond)
        raise ValueError(
            f"{library.distribution} {version} is installed, and the adapter is for releases {span}"
        )
    try:
        return importlib.import_module(library.module)
    except ImportError as error:
        raise ValueError(
            f"cannot import {library.distribution} {version}: {describe_exception(error)}"
        ) from None
