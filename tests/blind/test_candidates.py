import pytest

from .registry import candidates

SLOW = {
    "gae_lax_scan",
    "optimal_by_sweeps",
    "optimal_by_float32_sweeps",
    "policy_gradient_autograd",
    "lql_by_distance",
    "expectile_loss_jax",
    "expectile_loss_drops_ragged_block",
    "lql_pairs_within_64_steps",
    "evaluate_large_models_by_100_sweeps",
    "optimal_stops_on_signed_change",
    "optimal_at_most_ten_improvements",
    "novelty_among_the_64_nearest",
}
VERDICTS = {"lql_gradient_leaks_into_rewards": "convention"}
# A right formula, whose two terms cancel in float32 when tau is near 0.
UNSTABLE = {"expectile_loss_signed_square"}
# The others match no known fault, so naming one would mislead.
DIAGNOSED = {
    "gae_both_flags_bootstrap",
    "vtrace_c_clipped_from_rho",
    "retrace_lam_inside_the_min",
    "lql_upper_hinge_detached",
    "double_q_sums_ties",
    "dueling_baseline_detached",
    "entropy_weights_detached",
    "value_clip_max_of_means",
    "novelty_self_found_by_distance",
    "cvt_manhattan",
    "k3_masked_after_exp",
}


def is_slow(candidate):
    return candidate.name in SLOW or "." in candidate.name or ".idioms." in candidate.function.__module__


def labelled(is_right):
    return [
        pytest.param(c, id=c.name, marks=[pytest.mark.slow] * is_slow(c))
        for c in candidates()
        if c.is_right == is_right
    ]


@pytest.mark.parametrize("candidate", labelled(is_right=True))
def test_a_right_candidate_passes(candidate):
    report = candidate.check()
    assert report.verdict == ("unstable" if candidate.name in UNSTABLE else "passed"), str(report)


@pytest.mark.parametrize("candidate", labelled(is_right=False))
def test_a_faulty_candidate_is_caught(candidate):
    report = candidate.check()
    assert report.verdict == VERDICTS.get(candidate.name, "wrong"), str(report)
    assert (report.diagnosis is not None) == (candidate.name in DIAGNOSED), str(report)
