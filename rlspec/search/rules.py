"""Update rules: Q-learning's target, its known faults, and users' own target functions."""

import inspect
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Literal

import numpy as np

from rlspec import arithmetic as nx
from rlspec.checking.locating import name_of
from rlspec.mdp.numbers import to_numpy
from rlspec.reference.q_learning import dqn_target
from rlspec.spec.record import altered
from rlspec.spec.registry import find

# A batch has a row for each transition. At a fixed point, online and target tables are the same.
# `reset_q` is what an autoreset leaves in place of `next_q` after a time-out.
BATCH_NAMES = (
    "rewards", "next_q", "next_q_target", "q", "reset_q", "actions", "terminated", "truncated", "gamma",
)  # fmt: skip
# Faults of `dqn_target` whose target does not depend on what else was sampled.
_ROW_BY_ROW = (
    "terminal-bootstraps",
    "terminal-unpaid",
    "undiscounted",
    "flag-inverted",
    "max-starts-at-zero",
)
_DTYPES = {"actions": np.int64, "terminated": np.bool_, "truncated": np.bool_}


@dataclass(frozen=True)
class Rule:
    """`targets` maps a batch, as lists named by BATCH_NAMES, to a target for each row.

    It computes in Fractions if `exact`, and sees time-outs only if `timed`.
    """

    name: str
    description: str
    targets: Callable[..., Sequence[Any]]
    exact: bool = True
    timed: bool = False


@cache
def _known() -> dict[str, tuple[str, bool, Callable[..., Any]]]:
    def changed(**changes: Callable[..., Any]) -> Callable[..., Any]:
        return altered(partial(_on_a_batch, dqn_target), **changes)

    registered = {
        fault.name: (fault.description, False, partial(_on_a_batch, fault.compute))
        for fault in find("dqn_target").faults
        if fault.name in _ROW_BY_ROW
    }
    return registered | {
        "time-out-as-terminal": (
            "a time-out is treated as a termination, and loses its bootstrap",
            True,
            changed(terminated=lambda terminated, truncated: list(map(max, terminated, truncated))),
        ),
        "time-out-wins": (
            "a step that both terminates and times out keeps its bootstrap",
            True,
            changed(terminated=lambda terminated, truncated: list(map(operator.gt, terminated, truncated))),
        ),
        "bootstrap-from-next-episode": (
            "a time-out bootstraps from the first state of the next episode",
            True,
            changed(next_q_target=lambda reset_q: reset_q),
        ),
        "same-state": ("it bootstraps from s, not s'", False, changed(next_q_target=lambda q: q)),
        "same-action": (
            "it bootstraps from the action taken, not the best",
            False,
            changed(
                next_q_target=lambda next_q, actions: [
                    [row[a]] for row, a in zip(next_q, actions, strict=True)
                ]
            ),
        ),
        "actions-averaged": (
            "it averages over actions",
            False,
            changed(next_q_target=lambda next_q: [[nx.mean(row)] for row in next_q]),
        ),
        "minimises": (
            "it minimises over actions",
            False,
            changed(next_q_target=lambda next_q: [[min(row)] for row in next_q]),
        ),
        "myopic-policy": ("it never looks past the first reward", False, changed(gamma=lambda: 0)),
        "rewards-clipped": (
            "rewards are clipped to [-1, 1]",
            False,
            changed(rewards=lambda rewards: [nx.clip(reward, -1, 1) for reward in rewards]),
        ),
    }


def fault_names() -> list[str]:
    return sorted(_known())


def rule_of(rule: "Rule | str | Callable[..., Any]", arrays: Literal["numpy", "torch"] = "numpy") -> Rule:
    """A known fault by its name, or a target function, which is called with those of BATCH_NAMES it names."""
    if isinstance(rule, Rule):
        return rule
    if isinstance(rule, str):
        if rule not in _known():
            raise LookupError(
                f"there is no fault {rule!r} with a fixed point; there are {', '.join(fault_names())}"
            )
        description, timed, _ = _known()[rule]
        return Rule(rule, description, partial(_known_targets, rule), timed=timed)
    if not callable(rule):
        raise ValueError(f"a rule is a fault's name or a target function, not {rule!r:.60}")
    if arrays not in ("numpy", "torch"):
        raise ValueError(f'arrays is "numpy" or "torch", not {arrays!r}')
    parameters = inspect.signature(rule).parameters.values()
    names = tuple(p.name for p in parameters if p.name in BATCH_NAMES)
    for p in parameters:
        if p.name not in names and p.default is p.empty and p.kind is not p.VAR_KEYWORD:
            raise ValueError(
                f"{name_of(rule)} takes {p.name!r}. A target function may take {', '.join(BATCH_NAMES)}"
            )
    if any(p.kind is p.VAR_KEYWORD for p in parameters):
        names = BATCH_NAMES
    timed = "truncated" in names or "reset_q" in names
    targets = partial(_users_targets, rule, names, arrays)
    return Rule(name_of(rule), f"the target is {name_of(rule)}", targets, exact=False, timed=timed)


def _on_a_batch(target: Callable[..., Any], **batch: Any) -> Any:
    return target(**{name: batch[name] for name in ("rewards", "next_q_target", "terminated", "gamma")})


def _known_targets(name: str, **batch: Any) -> Any:
    """By name, so that a Rule can be pickled."""
    return _known()[name][2](**batch)


def _users_targets(function: Callable[..., Any], names: Sequence[str], arrays: str, **batch: Any) -> Any:
    given: dict[str, Any] = {name: np.array(batch[name], _DTYPES.get(name, np.float64)) for name in names}
    if arrays == "torch":
        import torch

        given = {name: torch.from_numpy(array) for name, array in given.items()}
    try:
        returned = function(**given | ({"gamma": float(batch["gamma"])} if "gamma" in names else {}))
    except (AttributeError, TypeError) as error:
        error.add_note(f"It was called on {arrays} arrays. The option `arrays` takes numpy or torch.")
        raise
    result = to_numpy(returned)
    if result.shape != (len(batch["rewards"]),) or result.dtype != np.float64:
        raise ValueError(
            f"a target function returns one float64 for each of the {len(batch['rewards'])} rows, "
            f"and {name_of(function)} returned {result.dtype} of shape {result.shape}"
        )
    if np.isnan(result).any():
        raise ValueError(f"{name_of(function)} returned NaN")
    return result.tolist()


CORRECT = Rule("correct", "Q-learning's own target", partial(_on_a_batch, dqn_target))
