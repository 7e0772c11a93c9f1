"""What to say of an agent whose every gradient fits: a pass and its limits, or that too little was seen."""

from collections.abc import Iterator
from dataclasses import replace

from rlspec.auditing.judging.coverage import Coverage
from rlspec.auditing.judging.explaining import number, scale_text
from rlspec.auditing.judging.judge import Fit
from rlspec.auditing.kinds.critics import HALF_SQUARED
from rlspec.auditing.kinds.registry import Kind
from rlspec.auditing.lab.options import Options
from rlspec.auditing.lab.runs import Run
from rlspec.checking.report import Report, Verdict

# Below this, a wrong bootstrap can hide in the rounding of a reward.
_LEAST_GAMMA = 0.01


def fitted_report(blank: Report, kind: Kind, fit: Fit, runs: list[Run], gaps: list[str]) -> Report:
    report, options = replace(blank, cases=fit.cases), fit.hypothesis.options
    if problems := [*_ruled_out(options), *_never_seen(fit.coverage)]:
        return replace(report, verdict=Verdict.UNCHECKED, problem="\n".join(problems))
    unseen = [*(f"{name}, as declared" for name in options.without), *fit.coverage.not_covered]
    unseen += [*gaps, *kind.unseen]
    if kind.replays:
        unseen.append("how much it explores, and whether replay is uniform")
    if kind.on_policy:
        unseen.append("that each step of a rollout is used equally often")
    if not any(run.moved(sheet) for run in runs for sheet in run.trained):
        unseen.append("the optimiser's step, since no table's parameter moved")
    if "target_entropy" in kind.declarable and options.target_entropy is None:
        unseen.append("a learned temperature (declare target_entropy)")
    if "tau" in kind.declarable and options.target_network and not (options.tau or options.target_period):
        unseen.append("how the target follows (declare tau or target_period)")
    return replace(report, verdict=Verdict.PASSED, notes=(_loss(kind, fit),), not_covered=tuple(unseen))


def _ruled_out(options: Options) -> Iterator[str]:
    if {"termination", "truncation"} <= set(options.without):
        yield "The declaration leaves out every end of an episode, which is where most faults show."
    if options.gamma is not None and options.gamma < _LEAST_GAMMA:
        yield f"With gamma = {options.gamma}, a wrong bootstrap would pass. Use lab.gamma."


def _never_seen(coverage: Coverage) -> Iterator[str]:
    idle = dict.fromkeys(role for role, _ in coverage.missing if role and role not in coverage.scales)
    yield from (f"Too little gradient reached {role} to pin the scale of its loss." for role in idle)
    if lacking := [f"{tag} ({role})" if role else tag for role, tag in coverage.missing if role not in idle]:
        yield f"The updates never, or too seldom, showed: {'; '.join(lacking)}."
        if coverage.hopeless:
            yield (
                "Hundreds of other transitions were trained on, so this is not chance. Unless the agent "
                "leaves these out on purpose, or seeds its sampler alike in every case, it loses them "
                "between the environment and the loss."
            )


def _loss(kind: Kind, fit: Fit) -> str:
    spans = [
        f"{role} {' to '.join(dict.fromkeys(map(scale_text, (min(scales), max(scales)))))}"
        for role, scales in fit.coverage.scales.items()
    ]
    scales = f"Scale of each row's loss: {', '.join(spans)}."
    if len(kind.losses) == 1 or list(fit.coverage.scales) == ["policy"]:
        return scales
    huber = fit.hypothesis.options.huber
    name = (
        "squared" if huber is None else "half-squared" if huber == HALF_SQUARED else f"Huber({number(huber)})"
    )
    return f"The loss is {name}. {scales}"
