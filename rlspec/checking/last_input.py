"""What the witness is told of a check, and the report that it makes of that."""

import textwrap
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from rlspec.checking.report import Counterexample, Report
from rlspec.checking.witness import witnessed

if TYPE_CHECKING:
    from rlspec.checking.case import Case

Save = Callable[[Report], Report]
# The dtype of the check, and the inputs.
Note = tuple[str, dict[str, Any]]

_MOST_NUMBERS = 24


def last_input_kept(blank: Report, save: Save | None = None) -> AbstractContextManager[None]:
    return witnessed(blank, _noted, partial(_completed, save))


def _noted(case: "Case") -> Note:
    # Bytes pickle several times faster than small arrays do.
    return case.space.format.name, {
        name: (x.tobytes(), x.dtype.char, x.shape) if isinstance(x, np.ndarray) else x
        for name, x in case.inputs.items()
    }


def _completed(save: Save | None, report: Report, note: Note) -> Report:
    """The inputs are listed plainly, since a table needs the operator, which may be users' code."""
    dtype, packed = note
    inputs = {
        name: np.frombuffer(x[0], x[1]).reshape(x[2]) if isinstance(x, tuple) else x
        for name, x in packed.items()
    }
    shown = (
        f"{name} = {np.array2string(np.asarray(x), prefix=f'{name} = ', threshold=_MOST_NUMBERS)}"
        for name, x in inputs.items()
    )
    report = replace(
        report,
        setting=f"{dtype},{report.setting.partition(',')[2]}",
        problem=f"{report.problem} Its last call was on this input.",
        counterexample=Counterexample(inputs, textwrap.indent("\n".join(shown), "   ")),
    )
    return save(report) if save else report
