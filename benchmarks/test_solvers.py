"""One large MDP beside QuantEcon, mdpsolver and jaxdp, and thousands of small ones beside JAX and torch.

Every contender is asked for values within the same `tol` of V*, in its own terms, and may work in float64.
Building its model is not timed, except in `test_one_sparse_mdp_from_arrays`.
"""

import math
from functools import cache, partial

import numpy as np
import pytest
import torch

from rlspec import impl
from rlspec.mdp import MDP, families, solve

TOL = 1e-6
ACTIONS = 4
DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")),
]
ON_GPU = DEVICES[1:]


@cache
def sparse_arrays(family, size):
    """A Garnet with 5 successors, or a slippery square grid that costs 1 a step to its far corner."""
    if family == "garnet":
        return families.garnet(size, ACTIONS, 5).to_arrays(sparse=True)
    side = math.isqrt(size)
    rows = ["S" + "." * (side - 1), *["." * side] * (side - 2), "." * (side - 1) + "G"]
    return families.gridworld(rows, step_reward=-1).to_arrays(sparse=True)


def dense_arrays(family, size, *batch):
    """Float64 tensors. Every row of a `uniform` MDP is full, and a Garnet's has 5 draws."""
    generator = torch.Generator().manual_seed(0)
    draw = partial(torch.rand, *batch, size, ACTIONS, generator=generator, dtype=torch.float64)
    if family == "grid":
        transitions, rewards = sparse_arrays(family, size)
        return torch.tensor(transitions.toarray()).view(len(rewards), ACTIONS, -1), torch.tensor(rewards)
    if family == "uniform":
        weights = draw(size)
    else:
        weights = torch.zeros(*batch, size, ACTIONS, size, dtype=torch.float64)
        weights.scatter_add_(-1, (size * draw(5)).long(), -draw(5).log())
    return weights.div_(weights.sum(-1, keepdim=True)), draw()


@pytest.fixture(scope="module", autouse=True)
def _numba_is_loaded():
    """`solve` leaves its loops to Python until it has met enough work to repay loading Numba."""
    solve(MDP.from_arrays(*sparse_arrays("grid", 100_000), 0.9))


def quantecon(transitions, rewards, gamma, method, *, build=False, **options):
    """Its modified policy iteration is within epsilon / 2, and its policy iteration has no tolerance."""
    from quantecon.markov import DiscreteDP

    if transitions.ndim == 3:
        built = partial(DiscreteDP, rewards, transitions, gamma)
    else:
        pairs = np.divmod(np.arange(rewards.size), ACTIONS)
        built = partial(DiscreteDP, rewards.ravel(), transitions, gamma, *pairs)
    problem = built()
    return lambda: (built() if build else problem).solve(method, epsilon=2 * TOL, max_iter=10**6, **options).v


def quantecon_methods(transitions, rewards, gamma, family, **options):
    """Fewer sweeps a round suit fast mixing. Policy iteration is left out where its sparse LU is slow."""
    model = transitions, rewards, gamma
    sweeps = (5, 20) if len(rewards) <= 100_001 else (10,)
    peers = {f"QuantEcon mpi k={k}": partial(quantecon, *model, "mpi", k=k, **options) for k in sweeps}
    if family != "grid" and (len(rewards) <= 100 or transitions.ndim == 3):
        peers["QuantEcon pi"] = partial(quantecon, *model, "pi", **options)
    return peers


def mdpsolver(transitions, rewards, gamma, update, parallel):
    """Standard updates end at the lower of two bounds `tolerance` apart; Gauss-Seidel within half of it."""
    import mdpsolver

    def nested(column):
        rows = [row.tolist() for row in np.split(column, transitions.indptr[1:-1])]
        return [rows[first : first + ACTIONS] for first in range(0, len(rows), ACTIONS)]

    model = mdpsolver.model()
    model.mdp(
        gamma,
        rewards.tolist(),
        tranMatProbs=nested(transitions.data),
        tranMatColumns=nested(transitions.indices),
    )
    # It would start from its last answer. [-1] makes it start afresh.
    options = {"initPolicy": [-1], "initValueVector": [-1], "makeFinalCheck": False, "parallel": parallel}
    tolerance = TOL if update == "standard" else 2 * TOL
    call = partial(model.solve, tolerance=tolerance, update=update, parIterLim=20, **options)
    return call, lambda _: np.array(model.getValueVector())


SPARSE_CASES = [
    *[("garnet", size, gamma) for size in (100, 10_000) for gamma in (0.9, 0.9999)],
    ("garnet", 100_000, 0.99),
    ("garnet", 1_000_000, 0.99),
    *[("grid", size, gamma) for size in (100, 10_000) for gamma in (0.9, 0.99, 0.9999)],
    ("grid", 100_000, 0.9999),
    # QuantEcon takes minutes over this one.
    pytest.param("grid", 1_000_000, 0.999, marks=pytest.mark.slow),
]


@pytest.mark.parametrize(("family", "size", "gamma"), SPARSE_CASES)
def test_one_sparse_mdp(race, family, size, gamma):
    model = *sparse_arrays(family, size), gamma
    mdp, peers = MDP.from_arrays(*model), quantecon_methods(*model, family)
    # mdpsolver is left out of the largest cases: it takes nested lists, and is well behind before them.
    if size <= (100_000 if family == "garnet" else 10_000):
        peers["mdpsolver"] = partial(mdpsolver, *model, "standard", parallel=False)
        if size > 100:
            peers["mdpsolver threads"] = partial(mdpsolver, *model, "standard", parallel=True)
    if size <= 10_000 and family == "grid" and gamma < 0.999:
        peers["mdpsolver gs"] = partial(mdpsolver, *model, "gs", parallel=False)
    race(lambda: solve(mdp, exact=False, tol=TOL).values, peers, rtol=0, atol=2 * TOL)


@pytest.mark.parametrize(("family", "size"), [("garnet", 1000), ("garnet", 100_000), ("grid", 2500)])
def test_one_sparse_mdp_from_arrays(race, family, size):
    model = *sparse_arrays(family, size), 0.999
    peers = quantecon_methods(*model, family, build=True)
    race(lambda: solve(MDP.from_arrays(*model), tol=TOL).values, peers, rtol=0, atol=2 * TOL)


def jax_arrays(*tensors):
    import jax

    device = jax.devices("gpu" if tensors[0].is_cuda else "cpu")[0]
    with jax.enable_x64():
        return [jax.device_put(tensor.cpu().numpy(), device) for tensor in tensors]


def jitted(function, *arrays):
    import jax

    compiled = jax.jit(function)

    def call():
        with jax.enable_x64():
            return compiled(*arrays)

    return call


def jax_sweeps(backup, zeros, gamma, tol):
    """Value iteration to the middle of MacQueen's bounds, once they are 2 tol apart."""
    import jax

    def sweep(state):
        swept = backup(state[0])
        return swept, swept - state[0]

    factor = gamma / (1 - gamma)
    swept, change = jax.lax.while_loop(lambda x: factor * x[1].ptp() > 2 * tol, sweep, sweep((zeros, zeros)))
    return swept + factor * (change.min() + change.max()) / 2


def jaxdp(transitions, rewards, gamma):
    """It leaves the loop and the stopping rule to its caller."""
    import jaxdp
    from chex import disable_asserts

    # Its checks of values cannot be jitted.
    disable_asserts()

    def run(transition, reward, zeros):
        mdp = jaxdp.MDP(transition=transition, reward=reward, initial=zeros + 1 / len(zeros), terminal=zeros)
        return jax_sweeps(lambda values: jaxdp.bellman_opt_op.v(mdp, values, gamma), zeros, gamma, TOL)

    by_next_state = rewards.T[..., None].expand(-1, -1, len(rewards))
    return jitted(run, *jax_arrays(transitions.permute(1, 2, 0), by_next_state, 0 * rewards[:, 0]))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("family", "size", "gamma"),
    [
        *[(family, 100, gamma) for family in ("uniform", "garnet", "grid") for gamma in (0.9, 0.9999)],
        *[(family, 1000, 0.999) for family in ("uniform", "garnet", "grid")],
    ],
)
def test_one_dense_mdp(race, family, size, gamma, device):
    transitions, rewards = (x.to(device) for x in dense_arrays(family, size))
    if device == "cpu":
        peers = quantecon_methods(transitions.numpy(), rewards.numpy(), gamma, family)
    else:
        peers = {"jaxdp": partial(jaxdp, transitions, rewards, gamma)}
    race(lambda: impl.optimal_values(transitions, rewards, gamma, TOL), peers, rtol=0, atol=2 * TOL)


@pytest.mark.parametrize("device", ON_GPU)
@pytest.mark.parametrize("size", [10_000, 1_000_000])
def test_one_sparse_tensor(race, size, device):
    matrix, rewards = sparse_arrays("garnet", size)
    offsets, targets, odds, rewards = (
        torch.tensor(x, device=device) for x in (matrix.indptr, matrix.indices, matrix.data, rewards)
    )
    transitions = torch.sparse_csr_tensor(offsets, targets, odds, matrix.shape, check_invariants=True)

    def run(targets, odds, rewards):
        def backup(values):
            return (rewards + 0.99 * (odds * values[targets]).sum(-1)).max(-1)

        return jax_sweeps(backup, 0 * rewards[:, 0], 0.99, TOL)

    rows = targets.view(size, ACTIONS, -1), odds.view(size, ACTIONS, -1), rewards
    peers = {"JAX sweeps": lambda: jitted(run, *jax_arrays(*rows))}
    race(lambda: impl.optimal_values(transitions, rewards, 0.99, TOL), peers, rtol=0, atol=2 * TOL)


# The small MDPs are float32, which the peers keep to: at this gamma and tolerance it is enough.
SMALL_GAMMA, SMALL_TOL = 0.95, 1e-3


def jax_value_iteration(transitions, rewards):
    def q_values(values):
        return rewards + SMALL_GAMMA * (transitions @ values)

    return jax_sweeps(lambda values: q_values(values).max(-1), 0 * rewards[:, 0], SMALL_GAMMA, SMALL_TOL)


def jax_chain_values(chain, paid):
    import jax.numpy as jnp

    return jnp.linalg.solve(jnp.eye(len(paid), dtype=paid.dtype) - SMALL_GAMMA * chain, paid)


def jax_policy_values(transitions, rewards, policy):
    return jax_chain_values((policy[..., None] * transitions).sum(1), (policy * rewards).sum(1))


def jax_policy_iteration(transitions, rewards):
    import jax

    def improve(state):
        chosen = np.arange(len(rewards)), state[0]
        values = jax_chain_values(transitions[chosen], rewards[chosen])
        q = rewards + SMALL_GAMMA * (transitions @ values)
        return q.argmax(-1), values, (q.max(-1) - values).max()

    first = rewards.argmax(-1), rewards[:, 0], np.float32("inf")
    return jax.lax.while_loop(lambda x: x[2] > SMALL_TOL * (1 - SMALL_GAMMA), improve, first)[1]


def torch_value_iteration(transitions, rewards):
    matrix, values, factor = transitions.flatten(1, 2).mT, rewards.amax(-1), SMALL_GAMMA / (1 - SMALL_GAMMA)
    while True:
        q = torch.baddbmm(rewards.flatten(1)[:, None], values[:, None], matrix, alpha=SMALL_GAMMA)
        swept = q.view_as(rewards).amax(-1)
        low, high = (swept - values).aminmax(dim=-1, keepdim=True)
        if factor * (high - low).max() <= 2 * SMALL_TOL:
            return swept + factor * (low + high) / 2
        values = swept


def torch_chain_values(chain, paid):
    return torch.linalg.solve_ex(torch.eye(paid.shape[-1], device=paid.device) - SMALL_GAMMA * chain, paid)[0]


def torch_policy_values(transitions, rewards, policy):
    return torch_chain_values((policy[..., None, :] @ transitions)[..., 0, :], (policy * rewards).sum(-1))


def torch_policy_iteration(transitions, rewards):
    q, firsts = (
        rewards,
        torch.arange(0, rewards.numel(), ACTIONS, device=rewards.device).view(len(rewards), -1),
    )
    while True:
        pairs = firsts + q.argmax(-1)
        values = torch_chain_values(transitions.flatten(0, 2)[pairs], rewards.flatten()[pairs])
        q = rewards + SMALL_GAMMA * (values[:, None] @ transitions.flatten(1, 2).mT).view_as(rewards)
        if (q.amax(-1) - values).max() <= SMALL_TOL * (1 - SMALL_GAMMA):
            return values


def vmapped(function, *tensors):
    import jax

    return jitted(jax.vmap(function), *jax_arrays(*tensors))


@cache
def small_mdps(family, size):
    return [x.float() for x in dense_arrays(family, size, 4096)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("solver", ["optimal_values", "value_iteration", "policy_iteration", "policy_values"])
@pytest.mark.parametrize(("family", "size"), [("garnet", 16), ("uniform", 32), ("garnet", 64)])
def test_4096_small_mdps(race, family, size, solver, device):
    model = [x.to(device) for x in small_mdps(family, size)]
    with_policy = *model, model[1].flip(-1).softmax(-1)
    sweeps = {
        "JAX sweeps": partial(vmapped, jax_value_iteration, *model),
        "torch sweeps": lambda: partial(torch_value_iteration, *model),
    }
    solves = {
        "JAX solves": partial(vmapped, jax_policy_iteration, *model),
        "torch solves": lambda: partial(torch_policy_iteration, *model),
    }
    evaluations = {
        "JAX": partial(vmapped, jax_policy_values, *with_policy),
        "torch": lambda: partial(torch_policy_values, *with_policy),
    }
    ours, peers = {
        "optimal_values": (lambda: impl.optimal_values(*model, SMALL_GAMMA, SMALL_TOL), sweeps | solves),
        "value_iteration": (lambda: impl.value_iteration(*model, SMALL_GAMMA, SMALL_TOL)[0], sweeps),
        "policy_iteration": (lambda: impl.policy_iteration(*model, SMALL_GAMMA)[0], solves),
        "policy_values": (lambda: impl.policy_values(*with_policy, SMALL_GAMMA), evaluations),
    }[solver]
    race(ours, peers, target=2 if device == "cpu" else 5, rtol=0, atol=2 * SMALL_TOL)
