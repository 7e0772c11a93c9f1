"""`rlspec.audit_black_box`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from fractions import Fraction
from numbers import Integral
from typing import Any

import numpy as np

from rlspec.auditing.black_box.probes import (
    SEPARATION,
    TOLERANCE,
    USUAL_WINDOW,
    Probe,
    Suspect,
    distance,
    mirrored,
    probes,
    rewards_of,
    suspects,
    with_discount,
)
from rlspec.auditing.black_box.training import Crash, Trainer, Trial
from rlspec.checking.api import concluded
from rlspec.checking.locating import label_of
from rlspec.checking.report import Counterexample, Report, Verdict
from rlspec.checking.watching import DEFAULT_TIMEOUT
from rlspec.checking.witness import witnessed
from rlspec.mdp import evaluate
from rlspec.profiles import chosen_profile, chosen_seed
from rlspec.reports.terminal import columns

_WITH_ACTIONS = {"q": True, "dqn": True, "value": False, "a2c": False, "ppo": False}
_FEWEST_VISITS = 32
_LONGEST_WINDOW = 12
# A smaller discount is too like a target network that has hardly moved.
_LEAST_DISCOUNT = Fraction(1, 3)
_NEVER_COVERED = "faults that move no value by 1/16, such as those of a policy loss or a target's schedule"


def audit_black_box(
    train: Callable[..., Any],
    kind: str,
    *,
    steps: int = 1000,
    max_steps: int | None = None,
    n_step: int = 1,
    raises: bool = True,
    seed: int | None = None,
    profile: str | None = None,
    timeout: float = DEFAULT_TIMEOUT,
) -> Report:
    """Train on small MDPs, and compare the learned values with the exact ones.

    train   takes env (or make_env), gamma, steps and, if it likes, seed. It trains a new agent and returns a
            function from a batch of observations to its values
    kind    "q" or "dqn" for optimal action values [B,2]; "value", "a2c" or "ppo" for state values [B]
    steps   the first budget. It doubles until the values settle, up to `max_steps` (32 times as many)
    n_step  the agent's window, if that is more than 5 steps
    timeout the seconds that a run may take for each 1,000 steps. A shorter run gets as long
    """
    __tracebackhide__ = True
    if kind not in _WITH_ACTIONS:
        raise LookupError(f"there is no black-box kind {kind!r}; there are: {', '.join(_WITH_ACTIONS)}")
    if not (isinstance(steps, Integral) and steps > 0):
        raise ValueError(f"steps must be a positive whole number, not {steps!r}")
    most = 32 * steps if max_steps is None else max_steps
    if not (isinstance(most, Integral) and most >= 4 * steps):
        raise ValueError(f"max_steps must be a whole number, at least 4 times steps, not {max_steps!r}")
    if n_step not in range(1, _LONGEST_WINDOW + 1):
        raise ValueError(f"n_step is a whole number from 1 to {_LONGEST_WINDOW}, not {n_step!r}")
    seed = chosen_seed(seed, chosen_profile(profile))
    trainer = Trainer(train, _WITH_ACTIONS[kind], seed, timeout)
    blank = Report(Verdict.UNCHECKED, kind, label_of(train), "black box", seed, 0)
    window = max(int(n_step), USUAL_WINDOW)
    try:
        with witnessed(blank, str):
            found = _audit(trainer, window, _WITH_ACTIONS[kind], int(steps), int(most))
    except Crash as crash:
        found = {"verdict": Verdict.CRASHED, "problem": crash.problem, "notes": (crash.task,), "cases": 0}
    return concluded(replace(blank, **{"cases": len(trainer.trials), **found}), raises)


def _audit(trainer: Trainer, window: int, with_actions: bool, steps: int, most: int) -> dict[str, Any]:
    """The corridor comes first, and sets the budget: it shows how long the agent needs to bootstrap."""
    battery = probes(window, with_actions)
    for probe in battery:
        first, trials, budget = probe is battery[0], list[Trial](), steps
        while not (len(trials) > 1 and all(trial.error <= TOLERANCE for trial in trials[-2:])):
            if _settled_wrong(trials[-3:]):
                last = trials[-1]
                known = [*suspects(window, with_actions)[probe.name], *_read_off(last, first)]
                suspect = _nearest(last, known)
                if not first or _responds(last, trainer(mirrored(probe), last.steps), bool(suspect)):
                    return _wrong(trials[-3:], suspect)
            if budget > most:
                return _unsettled(trials)
            trials.append(trainer(probe, budget))
            budget *= 2
        steps = trials[-2].steps if first else steps
    last, unseen = trainer.trials[-1], [_NEVER_COVERED]
    if any(distance(x.values, last.probe.exact) < SEPARATION for x in _on_policy(last)):
        unseen.append("an on-policy bootstrap, because the agent acted almost greedily")
    note = f"Every value came within {TOLERANCE} of the exact one, twice running, on {len(battery)} MDPs."
    return {"verdict": Verdict.PASSED, "notes": (note,), "not_covered": tuple(unseen)}


def _settled_wrong(trials: Sequence[Trial]) -> bool:
    """Three runs agree on wrong values, and over twice the data for every entry brought them no nearer."""
    if len(trials) < 3 or not all(2 * TOLERANCE < trial.error < np.inf for trial in trials):
        return False
    first, last = trials[0], trials[-1]
    spread = np.ptp([trial.values for trial in trials], axis=0).max()
    fed = first.visits().min() >= _FEWEST_VISITS and (last.visits() > 2 * first.visits()).all()
    return bool(fed and spread <= last.error / 5 and last.error >= 0.97 * first.error)


def _responds(trial: Trial, mirror: Trial, named: bool) -> bool:
    """Whether negating the corridor's rewards has an effect that it lacks in a learner that has stalled.

    For a `named` fault, the bootstraps must move. Otherwise the values at both ends must move in full.
    """
    moved = (trial.values - mirror.values) / 2
    if named:
        return bool(distance(moved.T, np.array(rewards_of(trial.probe.mdp), dtype=float)) > 2 * TOLERANCE)
    return bool((moved >= np.array(trial.probe.exact, dtype=float) - float(TOLERANCE) / 2)[[0, -1]].all())


def _read_off(trial: Trial, in_corridor: bool) -> list[Suspect]:
    """The faults whose fixed point depends on a number that the run itself gives."""
    if not in_corridor:
        return _on_policy(trial)
    values = trial.values.mean(1)
    ahead = values[:-1] - np.array(rewards_of(trial.probe.mdp)[:-1], dtype=float)
    gamma = min(Fraction(round(100 * np.linalg.lstsq(values[1:, None], ahead)[0][0]), 100), Fraction(1))
    return [with_discount(trial.probe, gamma)] if gamma >= _LEAST_DISCOUNT else []


def _on_policy(trial: Trial) -> list[Suspect]:
    if trial.probe.name != "fork":
        return []
    counts = (trial.visits(since=len(trial.taken) * 3 // 4) + 1).tolist()
    values = evaluate(trial.probe.mdp, [[Fraction(n, sum(row)) for n in row] for row in counts]).q_values
    return [Suspect("on-policy", "it bootstraps from the actions that it takes, not the best", values)]


def _nearest(trial: Trial, known: Sequence[Suspect]) -> Suspect | None:
    """The fault that fits best. Its description names any other that fits too."""
    reach = max(float(TOLERANCE), trial.error / 16)
    fitting = [x for x in known if trial.distance_to(x.values) <= reach]
    fitting.sort(key=lambda x: trial.distance_to(x.values))
    return fitting[0]._replace(description=", or ".join(x.description for x in fitting)) if fitting else None


def _wrong(trials: Sequence[Trial], suspect: Suspect | None) -> dict[str, Any]:
    last, budgets = trials[-1], "{:,}, {:,} and {:,}".format(*(trial.steps for trial in trials))
    problem = f"On the {last.probe.name}, {_worst(last)}. Runs of {budgets} steps agree."
    found: dict[str, Any] = {"verdict": Verdict.WRONG, "problem": problem, "aspect": "values"}
    found["counterexample"] = _counterexample(last, suspect)
    if suspect is None:
        return found
    note = f'The values are at the fixed point of "{suspect.description}".'
    return {**found, "diagnosis": suspect.description, "fault": suspect.name, "notes": (note,)}


def _unsettled(trials: Sequence[Trial]) -> dict[str, Any]:
    last = trials[-1]
    errors = ", ".join(f"{trial.error:.3g} after {trial.steps:,}" for trial in trials)
    if len(last.taken) < last.steps // 2:
        advice = f"Only {len(last.taken):,} steps were taken in this process, of {last.steps:,} asked for."
    elif last.visits().min() < 4 * _FEWEST_VISITS:
        advice = f"Explore more: one action was tried only {last.visits().min()} times."
    else:
        advice = "Raise max_steps, refresh the target network sooner, or change the learning rate."
    problem = f"Learning has not settled on the {last.probe.name}. The largest error was {errors} steps."
    return {"verdict": Verdict.UNCHECKED, "problem": problem, "notes": (advice,), "cases": 0}


def _worst(trial: Trial) -> str:
    errors = abs(trial.values - np.array(trial.probe.exact, dtype=float))
    s, a = np.unravel_index(errors.argmax(), errors.shape)
    entry = f"Q(s{s}, a{a})" if trial.values.shape[1] > 1 else f"V(s{s})"
    return f"{entry} settles at {trial.values[s, a]:.3f}, exactly {trial.probe.exact[s][a]}"


def _counterexample(trial: Trial, suspect: Suspect | None) -> Counterexample:
    probe, width = trial.probe, trial.values.shape[1]
    tables: dict[str, Any] = {"learned": trial.values, "exact": probe.exact}
    tables |= {"fault": suspect.values} if suspect else {}
    rows = [("step", *tables)]
    for s, a in np.ndindex(trial.values.shape):
        rows.append((_step(probe, s, a, width > 1), *(f"{float(x[s][a]):.3f}" for x in tables.values())))
    limit = f"; time limit {probe.time_limit}" if probe.time_limit else ""
    transitions, rewards = probe.mdp.to_arrays()
    return Counterexample(
        {"transitions": transitions, "rewards": rewards, "gamma": float(probe.mdp.gamma)},
        f"{columns(rows)}\n\ngamma = {probe.mdp.gamma}{limit}",
        {"values": trial.values},
        {"values": np.array(probe.exact, dtype=float)[:, :width]},
    )


def _step(probe: Probe, state: int, action: int, named: bool) -> str:
    _, reached, reward, terminated = probe.mdp.outcomes[state][action][0]
    return f"s{state} --{f'a{action}, ' * named}r = {reward}--> s{reached}{' terminated' * terminated}"
