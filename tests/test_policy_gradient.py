import math

import numpy as np
import pytest
import torch

import rlspec
from rlspec import arithmetic as nx
from rlspec import impl, reference
from rlspec.checking.tolerance import rounded_in
from rlspec.spec.floats import FLOAT32
from tests.refusals import refused
from tests.worked import worked

LOG_2, LOG_3, LOG_2_PI = math.log(2), math.log(3), math.log(2 * math.pi)


def test_reinforce_loss():
    # -(-1 * (3 - 1) + -2 * (0 - 4)) / 2
    worked("reinforce_loss", -3, log_probs=[-1, -2], returns=[3, 0], baselines=[1, 4])


def test_categorical_entropy():
    # Probabilities 1/2, 1/4, 1/4 hold a bit and a half.
    worked("categorical_entropy", [1.5 * LOG_2, LOG_3], logits=[[LOG_2, 0, 0], [7, 7, 7]])


def test_categorical_kl_is_not_symmetric():
    # Between (1/2, 1/2) and (3/4, 1/4), each way.
    due = [math.log(4 / 3) / 2, 0.75 * LOG_3 - LOG_2]
    worked("categorical_kl", due, logits=[[0, 0], [LOG_3, 0]], other_logits=[[LOG_3, 0], [5, 5]])


def test_gaussian_entropy_may_be_negative():
    worked("gaussian_entropy", [1 + LOG_2_PI - 4], log_std=[[-1, -3]])


def test_gaussian_log_prob():
    # Two standard deviations of 2 away, and at the mean of a standard Gaussian.
    due = [-2 - LOG_2 - LOG_2_PI]
    worked("gaussian_log_prob", due, actions=[[5, -1]], mean=[[1, -1]], log_std=[[LOG_2, 0]])


def test_gaussian_kl():
    # log 2 + (1 + 9) / 8 - 1/2
    worked(
        "gaussian_kl", [LOG_2 + 0.75], mean=[[3]], log_std=[[0]], other_mean=[[0]], other_log_std=[[LOG_2]]
    )


@pytest.mark.parametrize(
    ("ratio", "advantage", "loss", "slope"),
    [(2, 4, -5, 0), (2, -4, 8, 8), (0.5, 4, -2, -2), (0.5, -4, 3, 0), (1.125, 4, -4.5, -4.5)],
)
def test_ppo_clips_on_one_side_for_each_sign(ratio, advantage, loss, slope):
    log_ratio = math.log(ratio)
    worked(
        "ppo_clip_loss", loss, log_probs=[log_ratio], old_log_probs=[0], advantages=[advantage], clip="1/4"
    )
    log_probs = torch.tensor([log_ratio], requires_grad=True)
    impl.ppo_clip_loss(log_probs, torch.zeros(1), torch.tensor([float(advantage)]), 0.25).backward()
    assert log_probs.grad.item() == pytest.approx(slope)


def test_ppo_dual_clip_loss():
    # A ratio of 8 counts as 3 against a negative advantage, and a ratio of 1 is left alone: -(-3 + 2) / 2
    samples = {"log_probs": [3 * LOG_2, 0], "old_log_probs": [0, 0], "advantages": [-1, 2]}
    worked("ppo_dual_clip_loss", 0.5, **samples, clip="1/4", dual_clip=3)


def test_ppo_value_clip_loss():
    # The first value overshot toward its return and counts as 1. The second moved away and counts as it is.
    worked("ppo_value_clip_loss", "45/2", values=[3, -2], old_values=[0, 0], returns=[4, 4], clip=1)


def test_ppo_penalty_loss():
    # -((2 * 3 - 4 / 2) + (-1 - 4 / 4)) / 2
    samples = {"log_probs": [LOG_2, -1], "old_log_probs": [0, -1], "advantages": [3, -1]}
    worked("ppo_penalty_loss", -1, **samples, kl=["1/2", "1/4"], beta=4)


def test_adaptive_kl_coefficient_keeps_beta_on_both_thresholds():
    worked("adaptive_kl_coefficient", [3, 6, 6, 6, 12], beta=[6] * 5, kl=[3, 4, 6, 9, 10], target_kl=6)


def test_fisher_vector_product():
    # F = [[1, -1], [-1, 1]] / 4 for a fair coin whose logits are the parameters.
    coin = {"logits": [[0, 0]], "jacobian": [[[1, 0], [0, 1]]]}
    worked("fisher_vector_product", [2, 0], **coin, vector=[3, 1], damping="1/2")


@pytest.mark.parametrize(
    ("iterations", "due"), [(1, ["1/4", "1/2"]), (2, ["1/11", "7/11"]), (9, ["1/11", "7/11"])]
)
def test_conjugate_gradient(iterations, due):
    # The first step is b (b.b / b.Ab) = b 5/20.
    worked(
        "conjugate_gradient", due, matrix=[[4, 1], [1, 3]], vector=[1, 2], iterations=iterations, tol=1e-12
    )


def test_trpo_line_search_takes_the_first_trial_that_passes_both_tests():
    trials = {"improvements": [5, 0, 1, 2], "kls": [2, "1/2", 1, "1/8"]}
    worked("trpo_line_search", [3, 0], parameters=[1, 1], step=[8, -4], **trials, max_kl=1, shrink="1/2")


def test_a_rejected_step_changes_nothing_even_if_it_is_nan():
    parameters, broken = torch.tensor([0.1, 0.2]), torch.full((2,), math.nan)
    assert torch.equal(impl.trpo_line_search(parameters, broken, broken, broken, 0.01, 0.5), parameters)


def test_a_masked_action_changes_neither_values_nor_gradients():
    def run(first, second):
        logits = torch.tensor([first, second], requires_grad=True)
        result = impl.categorical_entropy(logits[0]) + impl.categorical_kl(*logits)
        return result, torch.autograd.grad(result, logits)[0]

    masked, slopes = run([1.0, 2.0, -math.inf], [0.5, -1.0, -math.inf])
    plain, plain_slopes = run([1.0, 2.0], [0.5, -1.0])
    torch.testing.assert_close((masked, slopes), (plain, torch.nn.functional.pad(plain_slopes, (0, 1))))


def test_the_divergence_to_a_policy_that_rules_out_a_possible_action_is_infinite():
    assert impl.categorical_kl(torch.zeros(2), torch.tensor([0, -math.inf])) == math.inf


@pytest.mark.parametrize(("advantage", "due"), [(1.0, -1.25), (0.0, 0.0)])
def test_a_clipped_ratio_that_would_overflow_has_no_gradient(advantage, due):
    log_probs = torch.zeros(1, requires_grad=True)
    loss = impl.ppo_clip_loss(log_probs, torch.tensor([-200.0]), torch.tensor([advantage]), 0.25)
    assert (loss.item(), torch.autograd.grad(loss, log_probs)[0].item()) == pytest.approx((due, 0))


def test_the_natural_gradient_of_a_network_needs_no_matrix():
    generator = torch.Generator().manual_seed(0)
    states, weights, biases, vector = (
        torch.randn(shape, generator=generator, dtype=torch.float64) for shape in ((5, 2), (2, 3), (3,), (9,))
    )
    parameters = [weights.requires_grad_(), biases.requires_grad_()]

    def network(weights, biases):
        return torch.tanh(states @ weights) + biases

    logits = network(*parameters)
    product = impl.kl_hessian_product(impl.categorical_kl(logits.detach(), logits).mean(), parameters, 0.1)
    slopes = torch.autograd.functional.jacobian(network, tuple(parameters))
    jacobian = torch.cat([part.flatten(2) for part in slopes], -1)
    direction = impl.conjugate_gradient(product, vector, 30)
    exact = reference.fisher_vector_product(logits, jacobian, direction, 0.1)
    assert [float(x) for x in exact] == pytest.approx(vector.tolist())


def test_conjugate_gradient_stops_where_there_is_no_curvature():
    assert impl.conjugate_gradient(torch.zeros(2, 2), torch.ones(2), 5).tolist() == [0, 0]


def test_a_column_is_refused_and_not_broadcast():
    with pytest.raises(ValueError, match="baselines has shape"):
        impl.reinforce_loss(torch.zeros(3), torch.zeros(3), torch.zeros(3, 1))


def usual_ppo(log_probs, old_log_probs, advantages, clip):
    ratios, gains = (log_probs - old_log_probs.detach()).exp(), advantages.detach()
    return -torch.min(ratios * gains, ratios.clamp(1 - clip, 1 + clip) * gains).mean()


@pytest.mark.parametrize(
    ("candidate", "verdict"),
    [
        (usual_ppo, "passed"),
        (
            lambda log_probs, old_log_probs, advantages, clip: usual_ppo(
                log_probs, old_log_probs, advantages, 1.001 * clip
            ),
            "wrong",
        ),
    ],
)
def test_the_check_sees_a_clip_that_is_off_by_a_thousandth(candidate, verdict):
    assert rlspec.check(candidate, "ppo_clip_loss", raises=False, save=False).verdict == verdict


def test_the_oracle_keeps_its_solution_long_past_convergence():
    rounded, rng = rounded_in(FLOAT32), np.random.default_rng(0)
    for vector in rng.normal(size=(50, 4)).tolist():
        with nx.scalars():
            solution = reference.conjugate_gradient(*nx.each(rounded, [np.eye(4).tolist(), vector]), 200)
        assert [x.mid for x in solution] == pytest.approx(vector)


@pytest.mark.parametrize("name", ["ppo_clip_loss", "ppo_dual_clip_loss"])
@pytest.mark.parametrize("gap", [-30, -1])
def test_a_limit_on_the_log_ratio_holds_it_from_below(name, gap):
    dual_clip = [3] * (name == "ppo_dual_clip_loss")
    loss = getattr(reference, name)([gap], [0], [1], 0.25, *dual_clip, log_ratio_limit=20)
    assert math.log(-float(loss)) == pytest.approx(max(gap, -20))


@pytest.mark.parametrize("least", [-1, 0])
def test_the_reference_refuses_a_matrix_that_is_not_positive_definite(least):
    with refused("matrix must be positive definite"):
        reference.conjugate_gradient([[1, 0], [0, least]], [1, 1], 2)


def test_many_short_rows_with_leading_axes_give_what_each_gives_alone():
    logits = torch.randn(2, 200, 3, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(
        impl.categorical_entropy(logits), torch.distributions.Categorical(logits=logits).entropy()
    )


@pytest.mark.parametrize("advantage", [-1.0, 1.0])
def test_a_clip_of_zero_leaves_the_first_step_its_gradient(advantage):
    log_probs = torch.zeros(1, requires_grad=True)
    impl.ppo_clip_loss(log_probs, torch.zeros(1), torch.tensor([advantage]), 0).backward()
    assert log_probs.grad == -advantage


def test_a_value_clipped_onto_an_equal_error_keeps_its_gradient():
    values = torch.tensor([3.0], requires_grad=True)
    impl.ppo_value_clip_loss(values, torch.zeros(1), torch.tensor([2.0]), 1).backward()
    assert values.grad == 2


def test_the_hessian_product_passes_over_an_unused_parameter_and_carries_no_gradient():
    used, unused = (torch.ones(1, requires_grad=True) for _ in range(2))
    product = impl.kl_hessian_product(used.pow(3).sum(), [used, unused], 0)(torch.tensor([2.0, 5]))
    assert (product.tolist(), product.requires_grad) == ([12, 0], False)
    with refused("damping must lie in [0, inf], got -1"):
        impl.kl_hessian_product(used.sum(), [used], -1)


@pytest.mark.parametrize(("own", "other"), [(torch.float32, torch.float64), (torch.float64, torch.float32)])
def test_a_vector_may_have_another_dtype_than_the_product_works_in(own, other):
    weight, vector = torch.ones(1, dtype=other, requires_grad=True), torch.tensor([8], dtype=own)
    product = impl.kl_hessian_product(weight.square().sum(), [weight], 2)
    torch.testing.assert_close(product(vector), 4 * vector)
    torch.testing.assert_close(impl.conjugate_gradient(lambda x: 4 * x.to(other), vector, 1), vector / 4)


def test_conjugate_gradient_calls_a_function_in_the_vectors_dtype_and_stops_on_its_tol():
    matrix, vector = torch.tensor([[2]], dtype=torch.bfloat16), torch.tensor([4], dtype=torch.bfloat16)
    assert [impl.conjugate_gradient(matrix.mv, vector, 1, tol).item() for tol in (3, 4)] == [2, 0]


def test_a_line_search_needs_trials_for_each_row_of_parameters():
    rows, trials = torch.ones(2, 3), torch.ones(1, 4)
    with refused("kls has axes [..., N] and shape (1, 4), but ... in parameters"):
        impl.trpo_line_search(rows, rows, trials, trials, 1, 0.5)
