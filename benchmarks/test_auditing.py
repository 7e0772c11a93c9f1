"""How long an audit and a search take, as calls in a warm process.

pytest benchmarks/test_auditing.py
"""

from functools import partial

import pytest

import rlspec
from examples.audit_single_file import one_update as single_file_ppo
from tests.auditing import agents
from tests.auditing.dqn import dqn
from tests.search.claims import discount_is_irrelevant, values_are_bounded

audit = partial(rlspec.audit, raises=False)
CALLS = {
    "DQN, right": (partial(audit, dqn(), "dqn"), "passed"),
    "DQN, a known fault": (partial(audit, dqn("timeout_as_termination"), "dqn"), "wrong"),
    "DQN, an unknown fault": (partial(audit, dqn("batch_max"), "dqn"), "wrong"),
    "single-file PPO, right": (partial(audit, single_file_ppo, "ppo", normalize_advantages=True), "passed"),
    "SAC, right": (partial(audit, agents.sac(), "sac"), "passed"),
    "SAC, an unknown fault": (partial(audit, agents.sac("no_jacobian"), "sac"), "wrong"),
    "a false claim": (partial(rlspec.refute, discount_is_irrelevant), "refuted"),
    "a true claim": (partial(rlspec.refute, values_are_bounded), "survived"),
    "a fault's cost": (partial(rlspec.refute, "time-out-as-terminal"), "refuted"),
}


@pytest.mark.benchmark(group="audit and refute, warm")
@pytest.mark.parametrize("name", CALLS)
def test_warm(benchmark, name):
    call, verdict = CALLS[name]
    assert benchmark.pedantic(call, rounds=3).verdict == verdict
