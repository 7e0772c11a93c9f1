"""Returns and advantages of the policy that acted."""

from collections.abc import Callable
from functools import partial
from typing import Any

from rlspec import arithmetic as nx
from rlspec.arithmetic import Flags, Matrix, Number
from rlspec.reference.returns import discounted_return, gae, n_step_return, td_lambda
from rlspec.spec.faults.episodes import boundary_faults, time_out_ignored
from rlspec.spec.record import Fault, Function, Kind, altered
from rlspec.spec.trajectories import either, last_step, never

_BLOCK = 1024


def _traced(
    cuts: Callable[..., Flags], decay: Callable[[Number, Number], Number] = lambda g, lam: g * lam
) -> Function:
    """The right TD errors, summed with another rule for where the trace is cut or how it decays."""

    def compute(lam: Number, **inputs: Any) -> Any:
        deltas = gae(lam=0, **inputs)
        zeros = nx.each(lambda _: 0, deltas)
        stops = cuts(inputs["terminated"], inputs["truncated"])
        return gae(deltas, zeros, zeros, stops, stops, decay(inputs["gamma"], lam), 1)

    return compute


def _cut_at_blocks(terminated: Flags, truncated: Flags) -> Flags:
    return [
        [end or t % _BLOCK == _BLOCK - 1 for t, end in enumerate(row)]
        for row in either(terminated, truncated)
    ]


def from_following_step(values: Matrix, next_values: Matrix) -> Matrix:
    """values[t+1] in place of next_values[t], even where a new episode starts there."""
    return [[*row[1:], reached[-1]] for row, reached in zip(values, next_values, strict=True)]


def _last_step_is_zero(**inputs: Any) -> Matrix:
    shorter = {name: [row[:-1] for row in x] if isinstance(x, list) else x for name, x in inputs.items()}
    return [[*row, 0] for row in gae(**shorter)]


def _rows_run_together(estimator: Function, /, **inputs: Any) -> Matrix:
    steps = len(inputs["rewards"][0])
    (flat,) = estimator(
        **{
            name: [[x for row in rows for x in row]] if isinstance(rows, list) else rows
            for name, rows in inputs.items()
        }
    )
    return [flat[start : start + steps] for start in range(0, len(flat), steps)]


def _returns_for_advantages(**inputs: Any) -> Any:
    return nx.each(lambda advantage, value: advantage + value, gae(**inputs), inputs["values"])


GAE = (
    Fault(
        "trace-through-time-out",
        "the trace runs on through a time-out",
        Kind.BOUNDARY,
        _traced(lambda terminated, truncated: terminated),
    ),
    Fault(
        "trace-through-termination",
        "the trace runs on through a termination",
        Kind.BOUNDARY,
        _traced(lambda terminated, truncated: truncated),
    ),
    Fault(
        "trace-never-cut",
        "the trace runs on through every end of an episode",
        Kind.BOUNDARY,
        _traced(lambda terminated, truncated: never(terminated)),
    ),
    *boundary_faults(gae),
    Fault(
        "time-out-ignored",
        "a time-out is ignored, so the next episode's values and rewards flow back through it",
        Kind.BOUNDARY,
        altered(gae, truncated=never, next_values=from_following_step),
    ),
    Fault(
        "bootstrap-from-next-episode",
        "a time-out bootstraps from the first state of the next episode",
        Kind.BOUNDARY,
        altered(gae, next_values=from_following_step),
    ),
    Fault("last-step-zero", "the last step of a row gets no advantage", Kind.OPERAND, _last_step_is_zero),
    Fault(
        "first-row-bootstrap",
        "every row bootstraps from the first row's last value",
        Kind.SHAPE,
        altered(
            gae, next_values=lambda next_values: [[*row[:-1], next_values[0][-1]] for row in next_values]
        ),
    ),
    Fault(
        "rows-run-together",
        "the trace runs from each row into the one before",
        Kind.SHAPE,
        partial(_rows_run_together, gae),
    ),
    Fault(
        "trace-without-gamma",
        "the trace decays by lam alone",
        Kind.FORMULA,
        _traced(either, lambda g, lam: lam),
    ),
    Fault("trace-without-lam", "the trace decays by gamma alone", Kind.FORMULA, altered(gae, lam=lambda: 1)),
    Fault(
        "gamma-lam-swapped",
        "gamma and lam are swapped",
        Kind.OPERAND,
        altered(gae, gamma=lambda lam: lam, lam=lambda gamma: gamma),
    ),
    Fault(
        "returns-for-advantages", "it gives returns, not advantages", Kind.FORMULA, _returns_for_advantages
    ),
    Fault(
        "carry-lost-between-blocks",
        f"the trace is lost between blocks of {_BLOCK:,} steps",
        Kind.SHAPE,
        _traced(_cut_at_blocks),
    ),
)


def _without_own_reward(**inputs: Any) -> Any:
    return nx.each(lambda total, reward: total - reward, discounted_return(**inputs), inputs["rewards"])


def _discounted_from_the_start(gamma: Number, **inputs: Any) -> Matrix:
    return [[gamma**t * x for t, x in enumerate(row)] for row in discounted_return(gamma=gamma, **inputs)]


DISCOUNTED_RETURN = (
    *boundary_faults(discounted_return),
    time_out_ignored(discounted_return),
    Fault(
        "ends-ignored",
        "the return runs on through every end of an episode",
        Kind.BOUNDARY,
        altered(discounted_return, terminated=never, truncated=never),
    ),
    Fault(
        "rows-run-together",
        "the return runs from each row into the one before",
        Kind.SHAPE,
        partial(_rows_run_together, discounted_return),
    ),
    Fault("own-reward-left-out", "a step's own reward is left out", Kind.OPERAND, _without_own_reward),
    Fault(
        "discounted-from-the-start",
        "rewards are discounted from the start of the row, not from step t",
        Kind.FORMULA,
        _discounted_from_the_start,
    ),
)


def _bootstrap_discounted_by(power: Callable[[int, int], int]) -> Function:
    """The right rewards, and a bootstrap discounted by gamma ** power(length of the window, n)."""

    def compute(
        next_values: Matrix, terminated: Flags, truncated: Flags, gamma: Number, n: int, rewards: Matrix
    ) -> Matrix:
        zeros = nx.each(lambda _: 0, rewards)
        rows = [list(row) for row in n_step_return(rewards, zeros, terminated, truncated, gamma, n)]
        for b, ended in enumerate(either(terminated, truncated)):
            for t in range(len(ended)):
                last = last_step(ended[: t + n], t)
                if not terminated[b][last]:
                    rows[b][t] += gamma ** power(last + 1 - t, n) * next_values[b][last]
        return rows

    return compute


N_STEP_RETURN = (
    *boundary_faults(n_step_return),
    time_out_ignored(n_step_return),
    Fault(
        "bootstrap-discounted-once",
        "the bootstrap is discounted by one gamma, whatever the window's length",
        Kind.OPERAND,
        _bootstrap_discounted_by(lambda length, n: 1),
    ),
    Fault(
        "short-window-discounted-in-full",
        "the bootstrap of a window that is cut short is still discounted by gamma^n",
        Kind.BOUNDARY,
        _bootstrap_discounted_by(lambda length, n: n),
    ),
    Fault(
        "one-step-too-many",
        "windows hold n + 1 steps",
        Kind.OPERAND,
        altered(n_step_return, n=lambda n: n + 1),
    ),
)


def _tail_weight_lost(lam: Number, **inputs: Any) -> Any:
    ends = [[*row[:-1], True] for row in either(inputs["terminated"], inputs["truncated"])]
    shrunk = nx.each(lambda value, end: (1 - lam) * value if end else value, inputs["next_values"], ends)
    return td_lambda(lam=lam, **inputs | {"next_values": shrunk})


TD_LAMBDA = (
    *boundary_faults(td_lambda),
    time_out_ignored(td_lambda),
    Fault(
        "lam-reversed",
        "lam and 1 - lam are swapped",
        Kind.FORMULA,
        altered(td_lambda, lam=lambda lam: 1 - lam),
    ),
    Fault(
        "tail-weight-lost",
        "the last bootstrap of an episode or row is weighted by 1 - lam",
        Kind.BOUNDARY,
        _tail_weight_lost,
    ),
)
