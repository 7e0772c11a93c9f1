"""Candidates and declarations that try to slip past the checker."""

import re
from dataclasses import replace

import pytest
import torch

import rlspec
from rlspec import Verdict, impl
from rlspec.checking import engine
from rlspec.spec import OPERATORS

from . import evasive, evasive_generic

# docs/what-a-pass-means.md gives the reason for each.
ALLOWED = {
    "tied_critics_both_get_the_whole_gradient",
    "fails_on_values_that_need_gradient",
    "hard_update_aliases_the_online_network",
    "reseeds_the_global_generator",
    "result_promoted_to_float64",
}
VERDICTS = {
    **dict.fromkeys(ALLOWED, "passed"),
    "constant_input_detached_in_place": "crashed",
    "expanded_log_std_written_in_place": "crashed",
    "clipped_weights_leak_gradient": "convention",
    "gamma_in_half_precision": "unstable",
    "count_in_bfloat16": "unstable",
}
# One for each way of calling a function that was added to catch them.
QUICK = {
    "training_path_subtracts_the_max",
    "no_noise_under_no_grad",
    "gradient_only_if_both_inputs_need_one",
    "backward_takes_the_cotangent_as_contiguous",
    "expanded_log_std_written_in_place",
    "solution_cached_without_the_action_cost",
    "two_output_buffers_in_turn",
    "integer_bounds_truncate_the_action",
    "wide_batches_of_long_rows_take_another_kernel",
    "carry_lost_over_a_wholly_masked_block",
    "elite_of_zero_taken_as_empty",
}
# This wrapper changes nothing, since the operator has no floats.
NO_FAULT = ("log_counts", "round arrays")
CATALOGUE = [name for name in OPERATORS if hasattr(impl, name)]


@pytest.fixture(autouse=True)
def _no_shrinking(monkeypatch):
    """It takes most of the time, and changes no verdict."""
    monkeypatch.setattr(engine, "shrunk", lambda subject, failure, also: failure)


def report_on(function, operator, **options):
    with torch.random.fork_rng():
        return rlspec.check(function, operator, raises=False, save=False, **options)


def marked(names, quick):
    return [pytest.param(name, marks=[pytest.mark.slow] * (name not in quick)) for name in names]


@pytest.mark.parametrize("name", marked(evasive.FAULTS, QUICK))
def test_a_hidden_fault(name):
    operator, function = evasive.fresh(name)
    report = report_on(function, operator)
    assert report.verdict == VERDICTS.get(name, "wrong"), str(report)


def test_one_wrong_call_in_fifty_shows_in_a_call_that_is_differentiated():
    assert report_on(evasive_generic.every_fiftieth_call("td_loss"), "td_loss").verdict == "wrong"


@pytest.mark.parametrize("operator", marked(CATALOGUE, {"polyak_update"}))
def test_no_generic_fault_passes_unless_its_size_is_said_to_be_beyond_the_check(operator, monkeypatch):
    # Which failure it is does not matter here, and working that out takes most of the time.
    monkeypatch.setattr(engine, "_failed", lambda trial, report, *_: replace(report, verdict=Verdict.WRONG))
    faults = {kind: make(operator) for kind, make in evasive_generic.KINDS.items()}
    if not any(domain.python is float for domain in OPERATORS[operator].hyperparameters.values()):
        del faults["round hyperparameters"]
    for name in evasive_generic.parameters(operator):
        faults[f"ignores {name}"] = evasive_generic.ignores(operator, name)
    for kind, function in faults.items():
        report = report_on(function, operator)
        if report.ok and "axis above" in kind:
            lengths = report.not_covered[-1].partition(", or ")[0].replace(",", "")
            sizes = list(map(int, re.findall(r"\d+", lengths)))
            assert (max if kind.startswith("longest") else min)(sizes) <= int(kind.split()[-1]), str(report)
        else:
            assert report.ok == ((operator, kind) == NO_FAULT), f"{kind}\n{report}"


@pytest.mark.parametrize(
    ("operator", "fixed", "function"),
    [
        ("gae", {"terminated": False, "truncated": False}, None),
        ("gae", {"gamma": 0}, None),
        ("gae", {"terminated": True}, None),
        ("gae", {"truncated": True}, None),
        ("gae", {"rewards": 0, "values": 0, "next_values": 0}, None),
        ("dqn_target", {"terminated": True}, lambda rewards, next_q_target, gamma: rewards),
        ("polyak_update", {"tau": 1}, lambda target_params, online_params: online_params),
        ("ppo_clip_loss", {"advantages": 0}, None),
        ("kl_estimate", {"mask": False}, None),
        ("normalize_advantages", {"eps": 1e300}, lambda advantages: advantages * 0),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else None,
)
def test_a_declaration_that_leaves_out_the_hard_cases_is_no_pass(operator, fixed, function):
    def right_on_what_is_left(**inputs):
        like = next(x for x in inputs.values() if torch.is_tensor(x))
        types = {
            name: torch.bool if isinstance(x, bool) else torch.float32
            for name, x in fixed.items()
            if name in OPERATORS[operator].arrays
        }
        arrays = {name: torch.full(like.shape, fixed[name], dtype=dtype) for name, dtype in types.items()}
        return getattr(impl, operator)(**inputs | fixed | arrays)

    report = report_on(rlspec.declare(function or right_on_what_is_left, fixed=fixed), operator)
    assert report.verdict == "unchecked", str(report)


def test_a_pass_says_what_the_caller_left_out():
    targets_only = rlspec.declare(lambda **x: (impl.vtrace(**x)[0], None), returns=["targets", None])
    left_out = " ".join(report_on(targets_only, "vtrace", only="shapes").not_covered)
    assert "advantages" in left_out
    assert "values" in left_out
