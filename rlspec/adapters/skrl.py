"""skrl's torch agents, run by its own trainer, with its memory and its GAE functions."""

# The library is optional, so its types are not read.
# mypy: disable-error-code="no-untyped-def, no-untyped-call, misc"

from collections.abc import Iterator
from functools import partial
from importlib import import_module

import torch
from skrl.envs.wrappers.torch.gymnasium_envs import GymnasiumWrapper
from skrl.memories.torch import RandomMemory
from skrl.models.torch import CategoricalMixin, DeterministicMixin, GaussianMixin, Model
from skrl.resources.noises.torch import GaussianNoise
from skrl.trainers.torch import SequentialTrainer

from rlspec.adapters.subjects import (
    Setting,
    Settings,
    Subject,
    Sweep,
    agents,
    apart,
    buffer,
    function,
    quietly,
)
from rlspec.auditing.lab.lab import ACTION_SIZE
from rlspec.checking.declaration import declare

NOT_CHECKED = {
    "preprocessors and rewards_shaper": "they rescale the planted numbers",
    "the recurrent, JAX and Warp agents": "planted tables are torch modules with no state",
    "AMP, CEM, IPPO, MAPPO, Q_LEARNING, SARSA": "none is of a kind that the audit covers",
}


class _Planted(Model):
    def compute(self, inputs, role=""):
        actions = inputs["taken_actions"] if self.table.layout.takes_action else None
        return self.table(inputs["observations"], actions), {}


class _Deterministic(DeterministicMixin, _Planted):
    pass


class _Categorical(CategoricalMixin, _Planted):
    pass


class _Gaussian(GaussianMixin, _Planted):
    def compute(self, inputs, role=""):
        mean, log_std = self.table(inputs["observations"]).chunk(2, -1)
        return mean, {"log_std": log_std}


class _Squashed(_Gaussian):
    """skrl leaves the tanh of SAC's policy to the model."""

    def act(self, inputs, *, role=""):
        sample, outputs = super().act(inputs, role=role)
        stretch = torch.distributions.TanhTransform().log_abs_det_jacobian(sample, sample.tanh())
        return sample.tanh(), outputs | {"log_prob": outputs["log_prob"] - stretch.sum(-1, keepdim=True)}


def _model(cls, table, spaces):
    """A mixin's constructor does not call the model's, and must run after it."""
    model = cls.__new__(cls)
    Model.__init__(model, **spaces)
    model.__init__()
    model.table = table
    return model


_Q = {"q_network": "q", "target_q_network": "q_target"}
_ACTOR = {"policy": "actor", "target_policy": "actor_target"}
_TWINS = {f"{t}critic_{i}": f"q{i}{'_target' * bool(t)}" for t in ("", "target_") for i in (1, 2)}
_ROLES = {
    "dqn": _Q,
    "ddpg": _ACTOR | {"critic": "q", "target_critic": "q_target"},
    "td3": _ACTOR | _TWINS,
    "sac": {"policy": "policy"} | _TWINS,
}


def _module(name):
    return import_module(f"skrl.agents.torch.{name.lower()}.{name.lower()}")


def _train(name, kind, options, lab, capacity, steps, **cfg):
    with quietly("skrl"):
        env = GymnasiumWrapper(lab.envs(2, options["autoreset"]) if "autoreset" in options else lab.env)
    spaces = {"observation_space": env.observation_space, "action_space": env.action_space, "device": "cpu"}
    policy = _Squashed if kind == "sac" else _Gaussian if lab.continuous else _Categorical
    models = {
        theirs: _model(policy if ours == "policy" else _Deterministic, lab.table(ours), spaces)
        for theirs, ours in _ROLES.get(kind, {"policy": "policy", "value": "value"}).items()
    }
    cfg |= {"discount_factor": lab.gamma, "experiment": {"write_interval": 0, "checkpoint_interval": 0}}
    memory = RandomMemory(memory_size=capacity, num_envs=env.num_envs, device="cpu")
    cfg |= apart(options, "autoreset", "continuous", "ends", "agent")
    loop = {
        "timesteps": steps,
        "headless": True,
        "disable_progressbar": True,
        "close_environment_at_exit": False,
    }
    with quietly("skrl"):
        agent = getattr(_module(name), name)(models=models, memory=memory, cfg=cfg, **spaces)
        if lab.target_entropy is not None:
            agent.log_entropy_coefficient = lab.table("log_alpha")()
        SequentialTrainer(env=env, agents=agent, cfg=loop).train()


def _off_policy(name, kind, options, lab):
    own = {
        "dqn": {"exploration_scheduler": lambda *_: 0.5},
        "td3": {
            "smooth_regularization_noise": GaussianNoise,
            "smooth_regularization_noise_kwargs": {"mean": 0.0, "std": lab.target_noise, "device": "cpu"},
            "smooth_regularization_clip": lab.noise_clip,
            "policy_delay": 1,
        },
        "sac": {"learn_entropy": False, "initial_entropy_value": lab.alpha},
    }.get(kind, {})
    if lab.exploration_noise:
        noise = {"mean": 0.0, "std": lab.exploration_noise, "device": "cpu"}
        own |= {"exploration_noise": GaussianNoise, "exploration_noise_kwargs": noise}
    steps = max(lab.steps, lab.updates)
    own |= {"batch_size": 12, "learning_starts": steps - lab.updates}
    _train(name, kind, apart(options, "exploration_noise"), lab, lab.capacity, steps, **own)


def _on_policy(name, kind, options, lab):
    own = {
        "ppo": {"ratio_clip": lab.clip, "learning_epochs": 2, "value_clip": lab.value_clip or 0.0},
        "trpo": {"max_kl_divergence": lab.max_kl, "learning_epochs": 1},
    }.get(kind, {})
    own |= {"rollouts": lab.steps, "gae_lambda": lab.lam}
    _train(name, kind, options, lab, lab.steps, lab.steps * len(lab.rollouts), **own)


class _Memory:
    def __init__(self, capacity, envs=1):
        self.memory = RandomMemory(memory_size=capacity, num_envs=envs, device="cpu", replacement=True)

    def __len__(self):
        return len(self.memory)

    def add(self, **step):
        columns = {name: torch.from_numpy(x).reshape(len(x), -1) for name, x in step.items()}
        for name, x in columns.items():
            self.memory.create_tensor(name, size=x.shape[1], dtype=x.dtype)
        self.shapes = {name: x.shape[1:] for name, x in step.items()}
        self.memory.add_samples(**columns)

    def sample(self, batch_size):
        [columns] = self.memory.sample(list(self.shapes), batch_size=batch_size)
        return {name: x.reshape(-1, *self.shapes[name]) for name, x in zip(self.shapes, columns, strict=True)}


class _BatchedMemory(_Memory):
    """With one environment, `add_samples` also takes several steps at once."""

    def __init__(self, capacity):
        super().__init__(capacity)

    def extend(self, **steps):
        self.add(**{name: x[:, 0] for name, x in steps.items()})


# `autoreset` is that of two Gymnasium environments in a vector. `ends` says which episode ends occur.
_DEFAULT: Setting = {}, {}
_PERIOD: Setting = {"polyak": 0.25, "target_update_interval": 2}, {"tau": 0.25, "target_period": 2}
_POLYAK: Setting = {"polyak": 0.25}, {"tau": 0.25}
_EXPLORING: Setting = {"exploration_noise": 0.015625}, {"exploration_noise": 0.015625}
_DELAY: Setting = {"polyak": 0.25, "policy_delay": 2}, {"tau": 0.25, "policy_delay": 2}
_OFF_POLICY: Sweep = (
    ("DQN", "dqn", [_DEFAULT, _PERIOD], {}),
    ("DDQN", "dqn", [_DEFAULT, _PERIOD], {"double": True}),
    ("DDPG", "ddpg", [_DEFAULT, _POLYAK, _EXPLORING], {}),
    ("TD3", "td3", [_DEFAULT, _DELAY, _EXPLORING], {}),
    ("SAC", "sac", [_DEFAULT, _POLYAK, ({"learn_entropy": True}, {"target_entropy": -ACTION_SIZE})], {}),
)
_BOOTSTRAP: Settings = {"time_limit_bootstrap": True}


def _apart_ends(options, declared) -> Setting:
    return {**_BOOTSTRAP, "ends": "one flag at a time", **options}, {"without": "both", **declared}


_ROLLOUT: list[Setting] = [({}, {}), (_BOOTSTRAP, {}), _apart_ends({}, {})]
_GRADIENT = [
    *_ROLLOUT,
    _apart_ends({"continuous": True}, {"continuous": True}),
    _apart_ends({"entropy_loss_scale": 0.125}, {"entropy_weight": 0.125}),
]
_PROXIMAL = [
    *_GRADIENT,
    _apart_ends({"value_clip": 0.0625}, {"value_clip": 0.0625, "value_clipping": "clipped"}),
]
_ON_POLICY: Sweep = (
    ("A2C", "a2c", _GRADIENT, {}),
    ("PPO", "ppo", _PROXIMAL, {}),
    ("RPO", "ppo", _PROXIMAL, {}),
    ("TRPO", "trpo", _ROLLOUT, {"continuous": True}),
)


def subjects() -> Iterator[Subject]:
    for name, kind, settings, declared in _OFF_POLICY:
        yield from agents(name, kind, partial(_off_policy, name, kind), settings, **declared)
    for name, kind, settings, declared in _ON_POLICY:
        update = partial(_on_policy, name, kind)
        yield from agents(name, kind, update, settings, normalize_advantages="rollout", **declared)
        gae = _module(name).compute_gae
        yield function("compute_gae", declare(gae, "skrl"), "gae", agent=name)
        # With this option, the agent has added the bootstrap to the reward.
        folded = declare(partial(gae, **_BOOTSTRAP), "skrl", args={"rewards": "rewards_with_bootstrap"})
        yield function("compute_gae", folded, "gae", agent=name, **_BOOTSTRAP)
    for mode in ("next_step", "same_step"):
        replay, rollout = {"agent": "DQN", "autoreset": mode}, {"agent": "A2C", "autoreset": mode}
        yield from agents("SequentialTrainer", "dqn", partial(_off_policy, "DQN", "dqn"), [(replay, {})])
        setting = _apart_ends(rollout, {"normalize_advantages": "rollout"})
        yield from agents("SequentialTrainer", "a2c", partial(_on_policy, "A2C", "a2c"), [setting])
    yield buffer("RandomMemory", _Memory, "ring")
    yield buffer("RandomMemory", _BatchedMemory, "ring", {"steps_per_call": "several"})
