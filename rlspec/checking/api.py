"""`rlspec.check` and `rlspec.replay`."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rlspec.checking import saving
from rlspec.checking.aspects import Aspect
from rlspec.checking.declaration import Declared, as_declared
from rlspec.checking.engine import blank_report, run
from rlspec.checking.last_input import last_input_kept
from rlspec.checking.locating import target_of
from rlspec.checking.report import CheckFailed, Report
from rlspec.checking.trial import Setting, Trial
from rlspec.checking.watching import DEFAULT_TIMEOUT
from rlspec.spec.record import Function, Operator
from rlspec.spec.registry import find


def check(
    function: Function,
    operator: str | Operator,
    *,
    raises: bool = True,
    dtype: object = "float32",
    device: object = "cpu",
    arrays: str = "torch",
    seed: int | None = None,
    profile: str | None = None,
    strict: bool = False,
    only: str | Sequence[str] = tuple(Aspect),
    save: str | os.PathLike[str] | bool = True,
    timeout: float = DEFAULT_TIMEOUT,
    target: str | None = None,
) -> Report:
    """Compare `function` with the exact reference of `operator`.

    raises   whether any verdict but `passed` raises CheckFailed. Bad arguments raise in either case
    dtype    "float64", "float32" or "bfloat16"
    arrays   "torch", "numpy" or "jax"
    seed     of the random cases: by default 0 in the quick profile, and fresh in the deep one
    profile  "quick" or "deep"
    strict   judge float64 at its own roundoff and not at float32's
    only     some of the checks: shapes, values, gradients, inputs, rows, strides, state, modes
    save     the folder whose counterexamples run first, and that gets a new one. False for neither
    timeout  the seconds that one call of `function` may take
    target   the MODULE:FUNCTION that `rlspec replay` should import, where that is not evident
    """
    __tracebackhide__ = True
    declared, record = as_declared(function), find(operator)
    setting = Setting.parse(dtype, device, arrays, strict, profile, seed, timeout)
    trial = Trial(declared, record, setting, only=_aspects(only))
    target = target or target_of(declared.function)
    folder = saving.cases_folder(save)
    if folder:
        trial = replace(trial, saved=saving.saved_inputs(folder, record, target))
    keep = saving.saver(trial, folder, target) if folder else None
    with last_input_kept(blank_report(trial), keep):
        report = run(trial)
        if report.counterexample and 0 < report.cases <= len(trial.saved):
            # The report must not depend on what others have saved, so it comes from the seed if it can.
            alone = run(replace(trial, saved=()))
            report = alone if alone.counterexample else report
    return concluded(keep(report) if keep and report.counterexample else report, raises)


def replay(
    path: str | os.PathLike[str],
    function: Function,
    *,
    raises: bool = True,
    device: object = None,
    timeout: float = DEFAULT_TIMEOUT,
) -> Report:
    """Run `function` on one saved case, in the setting and with the declaration that were saved."""
    __tracebackhide__ = True
    case, declared = saving.read(Path(path)), as_declared(function)
    record = find(case.operator)
    if not declared.declaration.stated():
        declared = Declared(declared.function, case.declared())
    setting = Setting.parse(case.dtype, device or case.device, case.arrays, case.strict, "quick", 0, timeout)
    trial = Trial(declared, record, setting, [case.checked_inputs(record, Path(path))], generated=False)
    with last_input_kept(blank_report(trial)):
        return concluded(run(trial), raises)


def concluded(report: Report, raises: bool) -> Report:
    __tracebackhide__ = True
    if raises and not report.ok:
        raise CheckFailed(report)
    return report


def _aspects(only: str | Sequence[str]) -> tuple[Aspect, ...]:
    names = [only] if isinstance(only, str) else list(only)
    if not names or set(names) - set(Aspect):
        raise ValueError(f"only takes some of {', '.join(Aspect)}, not {only!r}")
    return tuple(map(Aspect, names))
