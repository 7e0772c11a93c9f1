import math

import numpy as np
import pytest
import torch
from flint import arb, ctx

import rlspec
from rlspec import impl, reference
from rlspec.reference import matrices
from rlspec.reference.continuous_control import estimate_riccati
from tests.refusals import refused
from tests.worked import worked

LOG_2, LOG_3, LOG_2_PI = math.log(2), math.log(3), math.log(2 * math.pi)
ONES = {"dynamics": [[1]], "control": [[1]], "state_cost": [[1]], "action_cost": [[1]]}


def test_ddpg_target():
    worked("ddpg_target", [5, 2], rewards=[1, 2], next_q=[8, 8], terminated=[False, True], gamma="1/2")


def test_ddpg_actor_loss():
    worked("ddpg_actor_loss", -2, q=[5, -1])


def test_exploration_action_on_an_asymmetric_range():
    worked(
        "exploration_action",
        [[1, 3, 4, 0]],
        actions=[[1, 2, 3, 1]],
        noise=[[0, 2, 4, -6]],
        sigma="1/2",
        low=0,
        high=4,
    )


def test_td3_target_action_clips_the_noise_and_then_the_action():
    noisy = {"actions": [[1, 1, 3, 0]], "noise": [["1/2", 9, 1, -9]]}
    worked("td3_target_action", [["3/2", 3, "7/2", -1]], **noisy, noise_clip=2, low=-1, high="7/2")


def test_td3_target():
    critics = {"next_q1": [8, 2, 8], "next_q2": [4, 6, 8]}
    worked(
        "td3_target", [3, 2, 1], rewards=[1, 1, 1], **critics, terminated=[False, False, True], gamma="1/2"
    )


@pytest.mark.parametrize(
    ("u", "squash"),
    # tanh(log 2) = 3/5, and far out 1 - tanh(u)^2 is 4 exp(-2 |u|).
    [(0, 0), (LOG_2, math.log(25 / 16)), (-40, 80 - 2 * LOG_2), (1000, 2000 - 2 * LOG_2)],
)
def test_tanh_gaussian_log_prob_at_the_mean(u, squash):
    worked("tanh_gaussian_log_prob", [squash + 3 - LOG_2_PI / 2], pre_tanh=[[u]], mean=[[u]], log_std=[[-3]])


def test_sac_target_keeps_the_entropy_inside_the_discount_and_the_mask():
    # 1 + (4 + 8 / 4) / 2, and the reward alone.
    after = {"next_q1": [4, 4], "next_q2": [6, 6], "next_log_probs": [-8, -8], "terminated": [False, True]}
    worked("sac_target", [4, 1], rewards=[1, 1], **after, gamma="1/2", alpha="1/4")


def test_sac_actor_loss():
    # ((-1 - 1) + (2 - 2)) / 2
    worked("sac_actor_loss", -1, log_probs=[-2, 4], q1=[1, 5], q2=[3, 2], alpha="1/2")


def test_sac_discrete_actor_loss():
    # A fair coin earns (1 + 3) / 2, and has an entropy of log 2.
    worked("sac_discrete_actor_loss", -2 - 2 * LOG_2, logits=[[4, 4]], q1=[[1, 9]], q2=[[2, 3]], alpha=2)


def test_sac_temperature_loss():
    # -3 ((4 - 1) + (2 - 1)) / 2
    worked("sac_temperature_loss", -6, log_alpha=[LOG_3, LOG_3], log_probs=[4, 2], target_entropy=-1)


def test_lqr_policy_value():
    # The state halves, at a cost of 5/4 a step: (5/4) / (1 - (1/2) (1/4))
    worked("lqr_policy_value", [["10/7"]], **ONES, gain=[["1/2"]], gamma="1/2")


def test_lqr_policy_value_of_a_shift():
    # The second coordinate is charged now, and once more after it has become the first.
    system = {"dynamics": [[0, 2], [0, 0]], "control": [[0], [0]], "state_cost": [[1, 0], [0, 1]]}
    worked("lqr_policy_value", [[1, 0], [0, 3]], **system, action_cost=[[1]], gain=[[0, 0]], gamma="1/2")


@pytest.mark.parametrize(
    ("gamma", "cost", "gain"),
    # P = 1 + gamma P / (1 + gamma P), and K = P - 1.
    [(1, (1 + 5**0.5) / 2, (5**0.5 - 1) / 2), ("1/2", 2**0.5, 2**0.5 - 1), (0, 1.0, 0.0)],
)
def test_lqr_riccati(gamma, cost, gain):
    worked("lqr_riccati", ([[cost]], [[gain]]), **ONES, gamma=gamma)


def test_the_riccati_ball_is_narrow_and_holds_the_root():
    ((cost,),), _ = reference.lqr_riccati(**ONES, gamma=0.5)
    with ctx.workprec(400):
        assert cost.contains(arb(2).sqrt())
    assert cost.rad() < 1e-30


def test_a_system_that_cannot_be_stabilised_is_refused():
    system = ONES | {"dynamics": [[2]], "control": [[0]]}
    tensors = {name: torch.tensor(x, dtype=torch.float32) for name, x in system.items()}
    with refused("no gain keeps ... cannot be stabilised"):
        reference.lqr_riccati(**system, gamma=0.9)
    with refused("the cost does not settle: control cannot stabilise ... a mode"):
        impl.lqr_riccati(**tensors, gamma=0.9)
    with refused("gain lets the discounted cost diverge, ... definite"):
        reference.lqr_policy_value(**system, gain=[[0]], gamma=0.9)
    assert impl.lqr_policy_value(**tensors, gain=torch.zeros(1, 1), gamma=0.9) == math.inf


def test_a_terminated_step_may_hold_nan_and_no_target_carries_gradient():
    rewards, broken = torch.ones(1, requires_grad=True), torch.full((1,), math.nan, requires_grad=True)
    target = impl.sac_target(rewards, broken, broken, broken, torch.tensor([True]), 0.9, 0.2)
    assert (target.item(), target.requires_grad) == (1, False)


def test_one_temperature_serves_the_whole_batch():
    log_alpha = torch.zeros((), requires_grad=True)
    impl.sac_temperature_loss(log_alpha, torch.tensor([4.0, 2.0]), -1).backward()
    assert log_alpha.grad == -2


@pytest.mark.parametrize("high", [-1, 1])
def test_an_empty_action_range_is_refused(high):
    with pytest.raises(ValueError, match="high"):
        impl.td3_target_action(torch.zeros(1), torch.zeros(1), 0.5, 1, high)


def squashed(epsilon):
    def log_prob(pre_tanh, mean, log_std):
        gaussian = torch.distributions.Normal(mean, log_std.exp()).log_prob(pre_tanh)
        return (gaussian - torch.log(1 - pre_tanh.tanh() ** 2 + epsilon)).sum(-1)

    return log_prob


@pytest.mark.parametrize(("epsilon", "verdict"), [(1e-6, "convention"), (0, "unstable"), (1e-4, "wrong")])
def test_an_epsilon_in_the_squashing_term_never_passes_undeclared(epsilon, verdict):
    assert (
        rlspec.check(squashed(epsilon), "tanh_gaussian_log_prob", raises=False, save=False).verdict == verdict
    )


@pytest.mark.parametrize(("epsilon", "passes"), [(1e-6, True), (1e-7, False), (0, False)])
def test_declaring_the_epsilon_admits_no_other(epsilon, passes):
    declared = rlspec.declare(squashed(epsilon), squash_epsilon=1e-6)
    assert rlspec.check(declared, "tanh_gaussian_log_prob", raises=False, save=False).ok == passes


def test_rounding_does_not_stabilise_a_mode_that_no_action_reaches():
    system = {"dynamics": [[2, 2], [2, 2]], "control": [[2, -2], [-2, 2]]}
    costs = {"state_cost": [[2.6, 1.7], [1.7, 3.9]], "action_cost": [[9.5, 16], [16, 41.5]]}
    with pytest.raises(ValueError, match="cannot be stabilised"):
        reference.lqr_riccati(**system, **costs, gamma=0.54)


def test_costs_that_are_not_positive_definite_are_refused():
    free = ONES | {"action_cost": [[0]]}
    with refused("state_cost and action_cost must be positive definite"):
        reference.lqr_riccati(**free, gamma=0.5)
    with refused("action_cost must be positive definite"):
        impl.lqr_riccati(**{name: torch.tensor(x).float() for name, x in free.items()}, gamma=0.5)


@pytest.mark.parametrize(("corner", "definite"), [(3, False), (4, False), (5, True)])
def test_positive_definite_means_that_every_pivot_is_positive(corner, definite):
    assert matrices.is_positive_definite(matrices.table([[1, 2], [2, corner]])) == definite


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_the_estimate_that_starts_the_certified_search_is_right_at_any_scale_of_cost(scale):
    one = np.ones((1, 1))
    cost, gain = estimate_riccati(one, one, scale * one, scale * one, 1)
    assert (cost.item() / scale, gain.item()) == pytest.approx(
        ((1 + 5**0.5) / 2, (5**0.5 - 1) / 2), rel=1e-13
    )


def test_only_the_policies_whose_state_does_not_decay_cost_infinity():
    # The second shrinks so slowly that 2^40 steps leave a third of the state.
    dynamics = torch.tensor([[0.5, 0.5], [0.5, 1 - 2.0**-40], [1, 0.5]], dtype=torch.float64).diag_embed()
    eye = torch.eye(2, dtype=torch.float64).expand(3, 2, 2)
    values = impl.lqr_policy_value(dynamics, eye, eye, eye, 0 * eye, 1)
    assert values.isinf().flatten(1).sum(1).tolist() == [0, 4, 4]


def test_the_squashing_term_keeps_float64s_digits_where_it_is_nearly_straight():
    u = torch.tensor([10.5], dtype=torch.float64)
    due = 2 * math.log(math.cosh(10.5)) - LOG_2_PI / 2
    assert impl.tanh_gaussian_log_prob(u, u, 0 * u).item() == pytest.approx(due, rel=1e-14)


def test_a_riccati_solution_that_is_not_certified_is_not_returned(monkeypatch):
    monkeypatch.setattr(reference.continuous_control, "_NEWTON_STEPS", 1)
    with refused("cannot certify the Riccati solution: ... no solution"):
        reference.lqr_riccati(**ONES, gamma=0.5)
