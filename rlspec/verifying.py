"""Check all of `impl`."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from rlspec.auditing.buffers.own import STRUCTURES, audit_impl
from rlspec.checking.api import check
from rlspec.checking.isolation import isolated
from rlspec.checking.report import Report
from rlspec.profiles import chosen_profile, chosen_seed
from rlspec.spec.registry import OPERATORS, find

_MOST_PROCESSES = 8
# Processes take turns on a GPU, and each turn costs more than a small check.
_MOST_ON_A_GPU = 2
# A process pays for importing torch, which this many checks make up for.
_CHECKS_A_PROCESS = 8

Job = Callable[[], Report]


def planned(
    names: Sequence[str], dtypes: Sequence[str], device: str, profile: str | None, seed: int | None
) -> list[Job]:
    """`names` are operators or families. The family "stateful" is buffers, archives and targets."""
    options: dict[str, Any] = {
        "device": device,
        "profile": profile,
        "seed": chosen_seed(seed, chosen_profile(profile)),
    }
    jobs: list[Job] = []
    for name in names or ["stateful", *OPERATORS]:
        if name == "stateful":
            jobs += [partial(audit_impl, structure, **options) for structure in STRUCTURES]
        else:
            family = [operator.name for operator in OPERATORS.values() if operator.family == name]
            jobs += [
                partial(_verify, x, dtype=dtype, **options)
                for x in family or [find(name).name]
                for dtype in dtypes
            ]
    return jobs


def reports(jobs: Sequence[Job], processes: int | None, device: str) -> Iterator[Report]:
    most = _MOST_PROCESSES if device == "cpu" else _MOST_ON_A_GPU
    cores = os.cpu_count() or 1
    wanted = processes or min(most, 1 + len(jobs) // _CHECKS_A_PROCESS)
    return isolated(jobs, min(wanted, cores, len(jobs)))


def _verify(name: str, **options: Any) -> Report:
    from rlspec import impl

    return check(getattr(impl, name), name, raises=False, save=False, **options)
