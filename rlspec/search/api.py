"""`refute`: from a claim and its constraints to a confirmed counterexample, or to what was covered."""

import math
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import fields, replace
from numbers import Integral
from typing import Any

from rlspec.checking.watching import DEFAULT_TIMEOUT
from rlspec.generate.mdps import Constraints
from rlspec.mdp import MDP
from rlspec.mdp.numbers import brief, positive
from rlspec.profiles import chosen_profile, chosen_seed
from rlspec.search.claims import Case, Claim, ClaimError
from rlspec.search.engine import Search
from rlspec.search.grids import size_text
from rlspec.search.inputs import Input
from rlspec.search.result import Finding

QUICK_CASES, DEEP_CASES = 10_000, 200_000
DEFAULTS: dict[str, Any] = {"max_states": 4, "max_actions": 3, "gamma": (0, "999/1000")}
# A claim about plain arrays is searched beside this one MDP, which it never sees.
_NO_MDP = Constraints(1, 1, 1, 1, deterministic=True, episodic=True, reward_range=(0, 0), gamma=0)


def refute(
    claim: Callable[..., Any] | Claim | str,
    max_states: int | None = None,
    max_actions: int | None = None,
    *,
    inputs: Mapping[str, Input] | None = None,
    max_size: int = 4,
    seed: int | None = None,
    profile: str | None = None,
    cases: int | None = None,
    seconds: float | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    executor: Executor | None = None,
    progress: bool | None = None,
    **constraints: Any,
) -> Finding:
    """Search for a small MDP, of up to 4 states and 3 actions by default, on which `claim` is false.

    claim        a function that returns a truth value, or a margin that is negative where it fails;
                 or the name of a claim or a fault that `rlspec refute --list` shows
    inputs       the claim's other arguments, where their names or defaults do not describe them
    max_size     the longest axis of those inputs
    cases        about how many to try, in place of the profile's number
    seconds      stop after this long, with the best so far, as an interrupt does
    timeout      the seconds that one call of the claim may take
    progress     show a bar on standard error; by default, only on a terminal
    constraints  min_states, min_actions, deterministic, episodic, ergodic, random_rewards,
                 reward_range, gamma
    """
    claim = replace(_claim_from(claim, inputs or {}), timeout=timeout)
    sizes = {"max_states": max_states, "max_actions": max_actions}
    space = _space(claim, {name: x for name, x in (sizes | constraints).items() if x is not None})
    depth = chosen_profile(profile)
    if cases is None:
        cases = math.ceil(claim.effort * (DEEP_CASES if depth.deep else QUICK_CASES))
    _check_counts({"cases": cases, "max_size": max_size})
    if executor is not None and not hasattr(executor, "submit"):
        raise ValueError(f"executor must be a concurrent.futures.Executor, not {executor!r:.60}")
    deadline = math.inf if seconds is None else time.monotonic() + float(positive(seconds, "seconds"))
    stopped = None
    with claim.timed(), _progress_bar(claim.name, progress) as show:
        search = Search(claim, space, max_size, cases, chosen_seed(seed, depth), executor, deadline, show)
        try:
            search.run()
        except KeyboardInterrupt:
            if search.best is None:  # Returning would look like survival to a caller who tests `found.mdp`.
                raise
            stopped = "interrupted"
        except TimeoutError:
            stopped = "out of time"
        return _finding(search, stopped)


def _claim_from(claim: Callable[..., Any] | Claim | str, inputs: Mapping[str, Input]) -> Claim:
    if isinstance(claim, str):
        from rlspec.search.library import named

        claim = named(claim)
    claim = claim if isinstance(claim, Claim) else Claim(claim)
    return replace(claim, declared={**claim.declared, **inputs})


def _space(claim: Claim, given: Mapping[str, Any]) -> Constraints:
    known = [field.name for field in fields(Constraints)]
    wanted = {**claim.constraints, **given}
    if unknown := wanted.keys() - known:
        raise ValueError(f"there is no constraint {', '.join(sorted(unknown))}; there are {', '.join(known)}")
    _check_counts({name: x for name, x in wanted.items() if name.startswith(("min_", "max_"))})
    if not isinstance(rewards := wanted.get("reward_range", (0, 0)), tuple | list) or len(rewards) != 2:
        raise ValueError(f"reward_range is a pair (low, high), not {rewards!r}")
    if claim.mdp_parameter is None:
        return _NO_MDP
    for noun in ("states", "actions"):
        wanted.setdefault(f"max_{noun}", max(DEFAULTS[f"max_{noun}"], wanted.get(f"min_{noun}", 1)))
    return Constraints(**DEFAULTS | wanted)


def _check_counts(counts: Mapping[str, Any]) -> None:
    for name, count in counts.items():
        if not isinstance(count, Integral) or int(count) < 1:
            raise ValueError(f"{name} must be a whole number from 1 up, not {count!r}")


@contextmanager
def _progress_bar(name: str, wanted: bool | None) -> Iterator[Callable[[float, Search], None]]:
    if not (sys.stderr.isatty() if wanted is None else wanted):
        yield lambda *_: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    with Progress(
        *columns, console=Console(stderr=True), transient=wanted is None, redirect_stdout=False
    ) as bar:
        task = bar.add_task(name, total=1)

        def show(done: float, search: Search) -> None:
            best = search.best and size_text(search.best.mdp.n_states, search.best.mdp.n_actions)
            found = f", refuted{f' with {best}' * bool(search.claim.mdp_parameter)}" if best else ""
            bar.update(task, completed=done, description=f"{name}: {search.tried.total():,} cases{found}")

        yield show


def _finding(search: Search, stopped: str | None) -> Finding:
    claim, best = search.claim, search.best
    if search.answers == {0, 1}:
        raise ClaimError(
            f"the claim {claim.name} returns only 0 and 1. A number is a margin, which fails only "
            "below 0: return a bool instead"
        )
    if not stopped and search.skipped == search.tried.total():
        raise ClaimError(
            f"the claim {claim.name} applied to none of {search.skipped:,} cases, so nothing was tested"
        )
    margin = min((tally.margin for tally in search.closest.values()), default=None)
    exhausted, minimal = search.exhausted, False
    if best is not None:
        margin, size = _confirmed_margin(claim, best), (best.mdp.n_states, best.mdp.n_actions)
        exhausted = [(grid, count) for grid, count in exhausted if (grid.n_states, grid.n_actions) < size]
        covered = {(grid.n_states, grid.n_actions) for grid, count in exhausted if count}
        smaller = {other for other in search.sizes() if other < size}
        minimal = bool(claim.mdp_parameter) and not claim.free_axes(1) and smaller <= covered
    return Finding(
        claim=claim.name,
        statement=claim.summary,
        refuted=best is not None,
        mdp=best.mdp if best and claim.mdp_parameter else None,
        inputs=claim.arguments(best) if best else {},
        margin=margin,
        facts=claim.call(claim.explain, best) if best and claim.explain else {},
        searched=_described(search),
        exhausted={grid.describe(claim): count for grid, count in exhausted if count},
        tried=dict(search.tried),
        skipped=search.skipped,
        minimal=minimal,
        seed=search.seed,
        stopped=stopped,
    )


def _confirmed_margin(claim: Claim, case: Case) -> Any:
    """The answer on the MDP built afresh from its fractions, through every check that a user's gets."""
    rebuilt = Case(MDP(list(case.mdp.outcomes), case.mdp.gamma, case.mdp.start), case.values)
    answers = [claim.answer(rebuilt) for _ in range(3)]
    if any(answer.holds for answer in answers):
        raise ClaimError(
            f"the claim {claim.name} both failed and held on {case.mdp!r}. Make it depend on its arguments "
            "alone, and seed anything random in it"
        )
    return answers[0].margin


def _span(low: Any, high: Any) -> str:
    return brief(low) if low == high else f"{brief(low)} to {brief(high)}"


def _described(search: Search) -> str:
    claim, space = search.claim, search.space
    parts = []
    if claim.mdp_parameter:
        kinds = {
            "deterministic": space.deterministic,
            "stochastic": space.deterministic is False,
            "episodic": space.episodic,
            "continuing": space.episodic is False,
            "ergodic": space.ergodic,
            "random-reward": space.random_rewards,
            "fixed-reward": space.random_rewards is False,
        }
        parts += [
            "".join(f"{kind} " for kind, wanted in kinds.items() if wanted)
            + f"MDPs with states {_span(space.min_states, space.max_states)}",
            f"actions {_span(space.min_actions, space.max_actions)}",
            f"rewards {_span(*space.reward_bounds)}",
            f"gamma {_span(*space.gamma_bounds)}",
        ]
    parts += [f"over {' and '.join(claim.inputs)}"] * bool(claim.inputs)
    parts += [f"{axis} up to {lengths[-1]}" for axis, lengths in claim.free_axes(search.max_size).items()]
    return ", ".join(parts)
