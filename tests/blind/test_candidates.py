import pytest

from rlspec.spec import OPERATORS

from .registry import candidates

SLOW = {
    "expectile_loss_drops_ragged_block",
    "lql_pairs_within_64_steps",
    "evaluate_large_models_by_100_sweeps",
    "optimal_stops_on_signed_change",
    "optimal_at_most_ten_improvements",
    "novelty_among_the_64_nearest",
}
# A pass runs every case, and a failure stops at the first. So only these right candidates are not slow.
QUICK = {
    "gae_doubling",
    "gae_returns_minus_values",
    "evaluate_through_q",
    "expectile_reweighting",
    "expectile_loss_signed_square",
    "cql_categorical",
    "double_q_last_tie",
    "project_scatter",
    "ppo_one_sided",
    "squashed_transform",
    "novelty_topk",
    "k3_plain",
    "cvt_tree",
    "sac_target.float64",
    "ppo_value_clip_loss.torch",
    "polyak_update.jit",
}
VERDICTS = {"lql_gradient_leaks_into_rewards": "convention", "double_q_chooses_in_bfloat16": "unstable"}
# Right formulas that lose accuracy in float32: two terms cancel when tau is near 0, and a matrix is all but
# singular when actions cost little.
UNSTABLE = {"expectile_loss_signed_square", "lqr_riccati.torch"}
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
    "masked_gae_stops_at_the_first_gap",
}


def is_slow(candidate):
    return candidate.name not in QUICK if candidate.is_right else candidate.name in SLOW


def labelled(is_right):
    return [
        pytest.param(c, id=c.name, marks=[pytest.mark.slow] * is_slow(c))
        for c in candidates()
        if c.is_right == is_right
    ]


@pytest.mark.parametrize("arrays", ["torch", "numpy"])
def test_every_operator_has_a_right_candidate(arrays):
    assert {c.operator for c in candidates() if c.is_right and c.arrays == arrays} == set(OPERATORS)


@pytest.mark.parametrize("candidate", labelled(is_right=True))
def test_a_right_candidate_passes(candidate):
    report = candidate.check()
    assert report.verdict == ("unstable" if candidate.name in UNSTABLE else "passed"), str(report)


@pytest.mark.parametrize("candidate", labelled(is_right=False))
def test_a_faulty_candidate_is_caught(candidate):
    report = candidate.check()
    assert report.verdict == VERDICTS.get(candidate.name, "wrong"), str(report)
    assert (report.diagnosis is not None) == (candidate.name in DIAGNOSED), str(report)
