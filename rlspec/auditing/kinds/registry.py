"""The kinds of agent: the tables that each has, what it may declare, and the terms of its loss."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from rlspec.auditing.kinds import actors, bootstraps, critics, noise, offline, on_policy, target_free
from rlspec.auditing.kinds.critics import HALF_SQUARED
from rlspec.auditing.kinds.terms import Term
from rlspec.auditing.kinds.view import View
from rlspec.auditing.lab.lab import ACTION_SIZE, N_ACTIONS
from rlspec.auditing.lab.options import Options, checked
from rlspec.auditing.lab.recorder import TARGET, TEMPERATURE, Layout, Motion
from rlspec.spec.floats import NumpyArray

# Published variants, which an agent that follows one must declare.
_CONVENTIONS: dict[str, tuple[Any, ...]] = {
    "double": (False, True),
    "n_step": (1, 2, 3, 4, 5),
    "clip_rewards": (False, True),
    "prioritised": (True,),
    "normalize_advantages": (False, True, "rollout"),
    "value_target": ("gae", "return"),
    "value_clipping": ("max", "clipped"),
    "bootstrap": (False, True),
    "entropy_weight": (0.01,),
    "clip": (0.2,),
    "backup_entropy": (False, True),
    "actor_critic": ("first", "min", "mean"),
    "advantage_critic": ("target", "online"),
}
# Any other delta is estimated from the gradients. These still fit an agent that has a fault as well.
_HUBER = tuple({"huber": delta} for delta in (None, 1.0, 2.0, 5.0, 10.0, 0.5, 0.25, 0.1))
# Multiples of the usual batch sizes.
_DRAWN_AFTERWARDS = tuple({**loss, "repeats": size} for size in (1536, 1000) for loss in _HUBER[:2])


@dataclass(frozen=True)
class Kind:
    """`losses` are the forms of regression that pass undeclared. `unseen` is what no audit of it covers.

    `noises` are what its updates draw, and one that is `on_policy` must draw the actions that it collects.
    One that acts by its table `q` has `action_values`, which turns that table into [states, actions].
    """

    name: str
    tables: Callable[[Options], dict[str, Layout]]
    terms: tuple[Callable[[View], list[Term]], ...]
    takes: str
    defaults: Mapping[str, Any] = field(default_factory=dict)
    losses: tuple[dict[str, Any], ...] = _HUBER
    variants: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    unseen: tuple[str, ...] = ()
    noises: tuple[noise.Noise, ...] = ()
    on_policy: bool = False
    action_values: Callable[[NumpyArray, Options], NumpyArray] | None = None

    @property
    def replays(self) -> bool:
        return "prioritised" in self.declarable

    @property
    def declarable(self) -> list[str]:
        return ["gamma", "without", *self.takes.split()]

    def conventions(self, options: Options) -> dict[str, tuple[Any, ...]]:
        known = {**_CONVENTIONS, **self.variants}
        if options.tau and options.policy_delay and not options.target_period:
            known["target_period"] = (1 if options.delays_targets else options.policy_delay,)
        return {name: xs for name, xs in known.items() if name in self.declarable}

    def options(self, declared: Mapping[str, Any]) -> Options:
        if unknown := [name for name in declared if name not in self.declarable]:
            raise ValueError(
                f"{self.name} has no option {unknown[0]!r}; it has: {', '.join(self.declarable)}"
            )
        options = Options(**{**self.defaults, **{name: checked(name, x) for name, x in declared.items()}})
        if options.v_min >= options.v_max or (self.name == "c51" and options.n_atoms < 2):
            raise ValueError("the support needs v_min below v_max, and at least 2 atoms")
        return options


def _critics(options: Options, layout: Layout | None = None) -> dict[str, Layout]:
    shape = (1 + ACTION_SIZE,) if options.continuous else (N_ACTIONS,)
    layout = layout or Layout(shape, returns=True, takes_action=options.continuous)
    return {
        role + suffix: replace(layout, critic=True)
        for suffix in ("", TARGET)
        for role in options.critic_roles
    }


def _policy(options: Options, motion: Motion = Motion.NONE) -> dict[str, Layout]:
    if not options.continuous:
        # After a leap, a usual epsilon inside the logarithm of a KL penalty would show.
        leap = 8.0 if motion is Motion.JUMPS and options.kl_weight is None else 1.0
        return {"policy": Layout((N_ACTIONS,), 4.0, motion=motion, leap=leap)}
    return {"policy": Layout((2 * ACTION_SIZE,), 2.0, np.repeat([0.0, -1.0], ACTION_SIZE), motion=motion)}


def _value(options: Options) -> dict[str, Layout]:
    return {"value": Layout((1,), returns=True, motion=Motion.JUMPS if options.value_clip else Motion.NONE)}


def _deterministic(options: Options) -> dict[str, Layout]:
    low, high = options.bounds
    actor = Layout((ACTION_SIZE,), 2 * (high - low), (high + low) / 2)
    return _critics(options) | {"actor": actor, "actor" + TARGET: actor}


def _soft(options: Options) -> dict[str, Layout]:
    tables = _critics(options) | _policy(options)
    if options.target_entropy is None:
        return tables
    if not options.alpha:
        raise ValueError("a learned temperature needs an alpha above 0")
    return tables | {TEMPERATURE: Layout((1,), 0.0, np.log(options.alpha))}


def _categorical_means(logits: NumpyArray, options: Options) -> NumpyArray:
    weights, support = np.exp(logits), np.linspace(options.v_min, options.v_max, options.n_atoms)
    return np.asarray((weights * support).sum(axis=-1) / weights.sum(axis=-1))


def _lql_terms(view: View) -> list[Term]:
    return critics.lql_terms(view, bootstraps.AT_ACTION if view.options.continuous else bootstraps.GREEDY)


_SCHEDULE = "tau target_period"
_REPLAY = f"target_network n_step prioritised clip_rewards {_SCHEDULE}"
_Q = f"double {_REPLAY}"
_GRADIENT = "continuous bounds normalize_advantages entropy_weight"
_CRITIC = f"{_GRADIENT} lam value_target"
_DETERMINISTIC = (
    "critics bounds target_noise noise_clip exploration_noise policy_delay target_actor actor_critic "
    f"bc_weight {_REPLAY}"
)
_TD3 = (partial(critics.td_terms, bootstrap=bootstraps.SMOOTHED), actors.deterministic_terms)
_A2C = (on_policy.value_terms, on_policy.policy_terms)
_KINDS = (
    Kind(
        "dqn",
        _critics,
        (partial(critics.td_terms, bootstrap=bootstraps.GREEDY),),
        f"masked {_Q}",
        losses=(*_HUBER, *_DRAWN_AFTERWARDS),
        action_values=lambda table, options: table,
    ),
    Kind(
        "c51",
        lambda options: _critics(options, Layout((N_ACTIONS, options.n_atoms), 8.0)),
        (critics.categorical_terms,),
        f"n_atoms v_min v_max {_Q}",
        losses=({},),
        action_values=_categorical_means,
    ),
    Kind(
        "quantile",
        lambda options: _critics(options, Layout((N_ACTIONS, options.n_atoms), returns=True)),
        (critics.quantile_terms,),
        f"n_atoms kappa {_Q}",
        {"n_atoms": 4},
        losses=({},),
        action_values=lambda table, options: table.mean(axis=-1),
    ),
    Kind(
        "reinforce",
        lambda options: (_value(options) if options.baseline else {}) | _policy(options),
        _A2C,
        f"baseline bootstrap {_GRADIENT}",
        {"lam": 1.0, "bootstrap": False},
        on_policy=True,
    ),
    Kind("a2c", lambda options: _value(options) | _policy(options), _A2C, _CRITIC, on_policy=True),
    Kind(
        "ppo",
        lambda options: _value(options) | _policy(options, Motion.JUMPS),
        (on_policy.value_terms, partial(on_policy.policy_terms, proximal=True)),
        f"clip dual_clip kl_weight value_clip value_clipping {_CRITIC}",
        on_policy=True,
    ),
    Kind(
        "trpo",
        lambda options: _value(options) | _policy(options, Motion.FOLLOWS),
        (on_policy.value_terms, on_policy.trust_region_terms),
        f"max_kl {_CRITIC}",
        on_policy=True,
        unseen=("that the step's direction is the natural gradient",),
    ),
    Kind("ddpg", _deterministic, _TD3, _DETERMINISTIC, {"continuous": True}, noises=noise.SMOOTHING),
    Kind(
        "td3",
        _deterministic,
        _TD3,
        _DETERMINISTIC,
        {"continuous": True, "critics": 2, "target_noise": 0.25, "delays_targets": True},
        noises=noise.SMOOTHING,
        unseen=("small errors in the distribution of target noise",),
    ),
    Kind(
        "sac",
        _soft,
        (
            partial(critics.td_terms, bootstrap=bootstraps.SOFT),
            actors.soft_terms,
            actors.temperature_terms,
        ),
        f"continuous critics alpha target_entropy policy_delay {_REPLAY}",
        {"continuous": True, "critics": 2},
        noises=noise.SAMPLING,
        unseen=("small errors in the distribution of sampled actions",),
    ),
    Kind(
        "target-free",
        lambda options: (
            dict.fromkeys(options.critic_roles, Layout((options.n_atoms,), 4.0)) | _policy(options)
        ),
        (target_free.target_free_terms,),
        "critics n_atoms v_min v_max alpha policy_delay",
        {"continuous": True, "critics": 2, "target_network": False},
        losses=({},),
        unseen=("the normalisation inside a critic", "the distribution of sampled actions"),
    ),
    Kind(
        "iql",
        lambda options: _critics(options) | _value(options) | _policy(options),
        (
            partial(critics.td_terms, bootstrap=bootstraps.STATE_VALUE),
            actors.expectile_terms,
            actors.weighted_cloning_terms,
        ),
        f"continuous critics expectile temperature max_weight advantage_critic n_step {_SCHEDULE}",
        {"critics": 2},
    ),
    Kind(
        "cql",
        lambda options: _soft(options) if options.continuous else _critics(options),
        (offline.cql_terms,),
        f"cql_weight critics double target_network n_step {_SCHEDULE} "
        "continuous proposals backup_entropy alpha target_entropy",
        losses=(*_HUBER[:2], {"huber": HALF_SQUARED}),
        variants={"proposals": (("uniform", "policy"), ("uniform", "next_policy", "policy"))},
        unseen=("that continuous actions are drawn from the declared proposals",),
    ),
    Kind(
        "bcq",
        # The logits are far apart, so that the filter bites at any usual threshold.
        lambda options: (
            _critics(options) | ({} if options.continuous else {"policy": Layout((N_ACTIONS,), 16.0)})
        ),
        (offline.bcq_terms,),
        f"continuous critics threshold logit_weight candidates lam n_step {_SCHEDULE}",
        variants={"logit_weight": (0.0, 0.01)},
        unseen=("how continuous candidates are proposed and perturbed",),
    ),
    Kind(
        "awr",
        lambda options: _value(options) | _policy(options),
        (on_policy.value_terms, on_policy.weighted_return_terms),
        "continuous lam value_target normalize_advantages temperature max_weight",
    ),
    Kind(
        "lql",
        _critics,
        (_lql_terms,),
        f"continuous critics ensemble double hinge_weight length {_SCHEDULE}",
        {"ensemble": "mean"},
        losses=({},),
        variants={"ensemble": ("mean", "min")},
        unseen=("how a continuous next action is chosen",),
    ),
)
KINDS = {kind.name: kind for kind in _KINDS}


def find_kind(name: str) -> Kind:
    if not isinstance(name, str) or name not in KINDS:
        raise LookupError(f"there is no kind of agent {name!r}; there are: {', '.join(KINDS)}")
    return KINDS[name]
