"""TorchRL: its losses, value estimators, n-step windows, plain functions and buffers."""

from collections.abc import Iterator

from torchrl.data.replay_buffers import samplers

from rlspec.adapters.buffers.torchrl import BUFFERS, PRIORITISED
from rlspec.adapters.subjects import Subject
from rlspec.adapters.torchrl import functions, off_policy, on_policy

_HAS_SUM_TREE = samplers.SumSegmentTreeFp32 is not None
NOT_CHECKED = {
    "loss_function='l1'": "the audit knows squared and Huber losses",
    "SACLoss with a value_network": "the first form of SAC is not a kind that the audit covers",
    "CQLLoss's max_q_backup, temperature and with_lagrange": "the audit has no such variant",
    "priority weights on an actor's loss": "no paper says whether they belong there",
    "TD1 and TDLambda estimators in a replay loss": "Q(lambda) is not a kind that the audit covers",
    "PPO's delay_actor, max_importance_ratio, advantage_norm, two-sided clip_epsilon and adaptive beta": (
        "the audit has no such variant"
    ),
    "rolling_gamma=False": "its loop is too slow for the longest cases",
    "average_rewards, auto_reset_env": "each changes the return on purpose",
    "REDQ, TQC, FQL, TransitiveQ, TD-MPC2, Dreamer, imitation, multi-agent and language-model losses": (
        "none is of a kind that the audit covers"
    ),
    **(
        {} if _HAS_SUM_TREE else {"PrioritizedSampler": "its compiled sum tree does not load with this torch"}
    ),
}


def subjects() -> Iterator[Subject]:
    for part in (off_policy, on_policy, functions):
        yield from part.subjects()
    yield from (*BUFFERS, *PRIORITISED * _HAS_SUM_TREE)
