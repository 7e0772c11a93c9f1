"""Audit every stateful structure of `impl`."""

from dataclasses import replace
from functools import partial
from typing import Any

from rlspec.auditing.buffers.api import audit_buffer
from rlspec.auditing.buffers.kinds import KINDS
from rlspec.checking.report import Report
from rlspec.profiles import chosen_profile, chosen_seed

_WINDOWS = {name: list(KINDS["n_step"].sweeps[name]) for name in ("n", "gamma")}
STRUCTURES: dict[str, tuple[str, dict[str, Any]]] = {
    "RingBuffer": ("ring", {}),
    "NStepBuffer": ("n_step", {}),
    "SequenceBuffer": ("sequence", {}),
    "PrioritisedBuffer": ("prioritised", {}),
    "PrioritisedNStepBuffer": ("prioritised", _WINDOWS),
    "RecentBuffer": ("recent", {}),
    "GridArchive": ("grid", {}),
    "CVTArchive": ("cvt", {}),
    "DNSArchive": ("dns", {}),
    "TargetNetwork": ("target", {}),
}


def audit_impl(name: str, device: str = "cpu", profile: str | None = None, seed: int | None = None) -> Report:
    """Audit one of `STRUCTURES`: a buffer or archive on `device`, or the target network on the CPU."""
    from rlspec.impl import stateful

    kind, options = STRUCTURES[name]
    seed = chosen_seed(seed, chosen_profile(profile))
    if "continuous" in KINDS[kind].sweeps:
        options = {**options, "continuous": [False, True]}
    make = getattr(stateful, name)
    make = make if kind == "target" else partial(make, device=device, seed=seed)
    report = audit_buffer(make, kind, raises=False, seed=seed, profile=profile, **options)
    return replace(
        report, candidate=f"impl.{name}", setting=f"float32, {'cpu' if kind == 'target' else device}"
    )
