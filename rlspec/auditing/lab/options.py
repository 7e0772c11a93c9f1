"""What an agent may declare about itself. docs/auditing.md says what each option means."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

from rlspec.auditing.lab.scripts import Script

UNIT_BOUNDS = (-1.0, 1.0)
_PROPOSALS = ("policy", "next_policy", "uniform")
_LEFT_OUT = ("termination", "truncation", "both")


@dataclass(frozen=True)
class Options:
    """Where `gamma` and `lam` are not declared, each case has its own."""

    gamma: Any = None
    lam: Any = None
    without: tuple[str, ...] = ()
    continuous: bool = False
    bounds: tuple[float, float] = UNIT_BOUNDS
    critics: int = 1
    # Targets.
    double: bool = False
    n_step: int = 1
    prioritised: bool = False
    masked: bool = False
    clip_rewards: bool = False
    target_network: bool = True
    ensemble: str = "min"
    tau: Any = None
    target_period: Any = None
    # Distributions of returns.
    n_atoms: int = 9
    v_min: float = -4.0
    v_max: float = 4.0
    kappa: float = 1.0
    # Policy gradients.
    normalize_advantages: bool | str = False
    entropy_weight: float = 0.0
    clip: float = 0.25
    dual_clip: Any = None
    value_clip: Any = None
    value_clipping: str = "max"
    value_target: str = "gae"
    kl_weight: Any = None
    baseline: bool = False
    bootstrap: bool = True
    max_kl: float = 0.01
    # Continuous control.
    alpha: float = 0.25
    target_entropy: Any = None
    target_noise: float = 0.0
    noise_clip: float = 0.125
    exploration_noise: Any = None
    policy_delay: Any = None
    target_actor: bool = True
    actor_critic: str = "first"
    # Offline learning and LQL.
    expectile: float = 0.75
    temperature: float = 0.125
    max_weight: float = 4.0
    advantage_critic: str = "target"
    cql_weight: float = 0.75
    proposals: tuple[str, ...] = ("policy", "uniform")
    backup_entropy: bool = False
    threshold: float = 0.25
    logit_weight: float = 0.0
    candidates: int = 3
    bc_weight: Any = None
    hinge_weight: float = 0.75
    length: int = 4
    # Found by the audit, and never declared. No `huber` means a squared loss. With `flushes`, windows stop
    # where the data did at an earlier update. With `zeros`, a row that got no gradient counts as sampled.
    huber: float | None = None
    ddof: int = 1
    flushes: bool = False
    zeros: bool = False
    # Whether environments that were never trained on are outside the rollout.
    evaluates: bool = False
    # For a minibatch drawn from the table's outputs: each row's scale is a multiple of 1 / repeats.
    repeats: int | None = None
    # How a Gaussian policy's sample becomes the environment's action.
    sent: str = "clipped"
    # Set by the audit: whether the published algorithm moves its targets only with the delayed actor, and
    # the fewest gradient steps to ask for.
    delays_targets: bool = False
    updates: int = 1

    @property
    def critic_roles(self) -> tuple[str, ...]:
        return ("q",) if self.critics == 1 else ("q1", "q2")

    @property
    def targets_actor(self) -> str:
        """The table that gives a deterministic agent's next action."""
        return "actor_target" if self.target_actor else "actor"

    def in_case(self, script: Script) -> "Options":
        return replace(self, gamma=script.gamma, lam=script.lam)


Rule = tuple[str, Callable[[Any], bool]]


def _real(x: Any) -> bool:
    return isinstance(x, Real) and not isinstance(x, bool) and math.isfinite(x)


def _one_of(*choices: Any) -> Rule:
    return f"one of {', '.join(map(repr, choices))}", lambda x: x in choices


_FLAG = _one_of(False, True)
_COUNT: Rule = "a whole number from 1 up", lambda x: _real(x) and isinstance(x, Integral) and int(x) >= 1
_UNIT: Rule = "a number from 0 to 1", lambda x: _real(x) and 0 <= x <= 1
_POSITIVE: Rule = "a number above 0", lambda x: _real(x) and x > 0
_WEIGHT: Rule = "a number from 0 up", lambda x: _real(x) and x >= 0
_GROUPS: dict[str, Rule] = {
    "continuous double prioritised masked clip_rewards target_network": _FLAG,
    "baseline bootstrap backup_entropy target_actor": _FLAG,
    "n_step target_period n_atoms policy_delay length candidates": _COUNT,
    "gamma lam expectile": _UNIT,
    "kappa clip dual_clip value_clip max_kl temperature max_weight bc_weight": _POSITIVE,
    "entropy_weight kl_weight alpha target_noise noise_clip exploration_noise": _WEIGHT,
    "cql_weight hinge_weight logit_weight": _WEIGHT,
    "threshold": ("a number from 0, below 1", lambda x: _real(x) and 0 <= x < 1),
    "proposals": (
        f"some of {', '.join(map(repr, _PROPOSALS))}",
        lambda x: isinstance(x, tuple) and len(x) > 0 and all(name in _PROPOSALS for name in x),
    ),
    "v_min v_max target_entropy": ("a number", _real),
    "tau": ("a number above 0, up to 1", lambda x: _real(x) and 0 < x <= 1),
    "critics": _one_of(1, 2),
    "ensemble": _one_of("min", "mean"),
    "actor_critic": _one_of("first", "min", "mean"),
    "advantage_critic": _one_of("target", "online"),
    "value_target": _one_of("gae", "return"),
    "value_clipping": _one_of("max", "clipped"),
    "normalize_advantages": _one_of(False, True, "minibatch", "rollout"),
    "without": (
        f"some of {', '.join(map(repr, _LEFT_OUT))}",
        lambda x: isinstance(x, tuple) and all(name in _LEFT_OUT for name in x),
    ),
    "bounds": (
        "(low, high)",
        lambda x: isinstance(x, tuple) and len(x) == 2 and all(map(_real, x)) and x[0] < x[1],
    ),
}
_RULES = {name: rule for names, rule in _GROUPS.items() for name in names.split()}


def checked(name: str, value: Any) -> Any:
    """`value` as Options holds it."""
    if name == "without" and isinstance(value, str):
        value = (value,)
    value = tuple(value) if isinstance(value, list) else value
    expected, holds = _RULES[name]
    if not (holds(value) or (value is None and getattr(Options, name) is None)):
        raise ValueError(f"{name} is {expected}, not {value!r}")
    return value.item() if hasattr(value, "item") else value
