"""What each family of critics takes the state that it reached to be worth."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import compress
from typing import Any

from rlspec import arithmetic as nx
from rlspec import reference
from rlspec.arithmetic import Number
from rlspec.auditing.kinds.faults import Fault
from rlspec.auditing.kinds.terms import Violation, lift
from rlspec.auditing.kinds.view import View
from rlspec.auditing.lab.environment import Step
from rlspec.auditing.lab.scripts import PERIOD

DISAGREEMENT = "a next state where the online and target tables prefer different actions"
TIE = "a next state whose best actions tie"
SMOOTHING = "noise on the target action"


@dataclass(frozen=True)
class Worth:
    """`name` has {} for the state."""

    value: Any
    name: str
    tags: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Bootstrap:
    """`worth` takes the last step of a window and, for continuous actions, the next action that was used."""

    worth: Callable[[View, Step, Any], Worth]
    needs: Callable[[View], tuple[str, ...]] = lambda view: ()

    def after(self, view: View, last: Step, action: Any) -> Worth:
        """Both critics, and every window that ends in `last`, share it."""
        if last.terminated:
            return Worth(lift(0.0), "")
        return view.cached(("worth", last, action), lambda: self.worth(view, last, action))


def table_name(view: View) -> str:
    name = "Q" if view.target_of("q") == "q" else "Q_target"
    return name if len(view.critics) == 1 else f"{view.options.ensemble} {name}"


def _per_action(view: View, roles: list[str], state: int) -> list[Number]:
    return [view.combined(each) for each in zip(*(view.values(role, state) for role in roles), strict=True)]


def greedy_worth(view: View, online: list[Number], target: list[Number], scored: Any) -> Worth:
    """The entry of `scored` at the action that DQN, or double DQN, prefers."""
    name, nothing = table_name(view), [lift(0.0)]
    if view.fault is Fault.MEAN_OVER_ACTIONS:
        return Worth(nx.mean(scored), f"mean {name}({{}})")
    if view.fault is Fault.TARGET_PICKS:
        [value] = reference.double_q_target(nothing, [target], [online], [False], 1)
        return Worth(value, "Q({0}, argmax Q_target({0}))")
    keys = online if view.options.double else target
    apart, tied = _best(online)[0] != _best(target)[0], len(_best(keys)) > 1
    if tied and view.fault is Fault.TIES_SUMMED:
        return Worth(nx.total(scored[a] for a in _best(keys)), f"{len(_best(keys))} {name}({{}})")
    [value] = reference.double_q_target(nothing, [keys], [scored], [False], 1)
    label = f"{name}({{0}}, argmax Q({{0}}))" if view.options.double else f"{name}({{}})"
    return Worth(value, label, frozenset([DISAGREEMENT] * apart + [TIE] * tied))


def _best(values: list[Number]) -> list[int]:
    best = max(x.mid for x in values)
    return [action for action, x in enumerate(values) if x.mid == best]


def _greedy(view: View, step: Step, _: Any) -> Worth:
    target = _per_action(view, [view.target_of(role) for role in view.critics], step.next_state)
    each = zip(*(view.values(role, step.next_state) for role in view.critics), strict=True)
    online = [nx.mean(values) for values in each]
    if view.options.masked and view.fault is not Fault.UNMASKED:
        allowed = view.run.script.allowed(len(target))[step.next_state % PERIOD]
        online, target = list(compress(online, allowed)), list(compress(target, allowed))
    return greedy_worth(view, online, target, target)


def greedy_needs(view: View) -> tuple[str, ...]:
    return (TIE, DISAGREEMENT) if view.options.target_network else (TIE,)


def _at_action(view: View, step: Step, action: Any) -> Worth:
    if action is None:
        problem = f"The target critic was never called at s{step.next_state}, which a target needs."
        raise Violation("dependence", problem, [step])
    values = [view.q(view.target_of(role), step.next_state, action) for role in view.critics]
    return Worth(view.combined(values), f"{table_name(view)}({{}}, a')")


def _smoothed(view: View, step: Step, action: Any) -> Worth:
    options = view.options
    role = options.targets_actor
    centre = view.values(role, step.next_state)
    reach = lift(options.noise_clip if options.target_noise else 0.0)
    low, high = (
        reference.td3_target_action([centre], [[noise] * len(centre)], reach, *map(lift, options.bounds))[0]
        for noise in (-reach, reach)
    )
    action = action or [x.mid for x in centre]
    for a, least, most in zip(action, low, high, strict=True):
        if not least.mid - least.radius <= a <= most.mid + most.radius:
            problem = (
                f"The target critic was called at s{step.next_state} with an action of {a:.6g}. From "
                f"{role}(s{step.next_state}), the clip on noise and the bounds, it lies in "
                f"[{least.mid:.6g}, {most.mid:.6g}]."
            )
            raise Violation("target action", problem, [step])
    noisy = any(abs(a - x.mid) > x.radius for a, x in zip(action, centre, strict=True))
    worth = _at_action(view, step, action)
    return Worth(worth.value, worth.name, frozenset([SMOOTHING] * noisy))


def pre_tanh(step: Step, action: Any) -> list[Number]:
    if not all(abs(a) < 1 for a in action):
        raise Violation("target action", f"The action {action} is not the tanh of a sample.", [step])
    return [nx.log((1 + lift(a)) / (1 - lift(a))) / 2 for a in action]


def halves(outputs: Any) -> tuple[Any, Any]:
    """The mean and the log standard deviation in a row of a continuous policy."""
    return outputs[: len(outputs) // 2], outputs[len(outputs) // 2 :]


def _soft(view: View, step: Step, action: Any) -> Worth:
    has_entropy = view.fault not in (Fault.NO_ENTROPY, Fault.NO_TARGET_ENTROPY)
    alpha = lift(view.options.alpha if has_entropy else 0.0)
    policy = view.values("policy", step.next_state)
    if view.options.continuous:
        values, weights = [_at_action(view, step, action).value], [lift(1.0)]
        mean, log_std = halves(policy)
        log_probs = reference.tanh_gaussian_log_prob([pre_tanh(step, action)], [mean], [log_std])
    else:
        values = _per_action(view, [view.target_of(role) for role in view.critics], step.next_state)
        weights, log_probs = nx.softmax(policy), reference.policy_gradient.log_softmax(policy)
    count = len(values)
    soft = reference.sac_target([lift(0.0)] * count, values, values, log_probs, [False] * count, 1, alpha)
    entropy = " - alpha log pi" * has_entropy
    return Worth(nx.dot(weights, soft), f"({table_name(view)}{entropy})({{}})")


GREEDY = Bootstrap(_greedy, greedy_needs)
AT_ACTION = Bootstrap(_at_action)
SMOOTHED = Bootstrap(_smoothed, lambda view: (SMOOTHING,) * bool(view.options.target_noise))
SOFT = Bootstrap(_soft)
STATE_VALUE = Bootstrap(lambda view, step, _: Worth(view.values("value", step.next_state)[0], "V({})"))
