"""Which diagnoses have a counterexample MDP. Reports import this module, so it imports nothing."""

# At the end of an episode, a fault means the same in every operator and agent.
_BOUNDARY = {
    "time-out-as-terminal": "time-out-as-terminal",
    "time-out-wins": "time-out-wins",
    "bootstrap-from-next-episode": "bootstrap-from-next-episode",
    "terminal-bootstraps": "terminal-bootstraps",
    "flag-inverted": "flag-inverted",
    "terminal-unpaid": "terminal-unpaid",
    "terminal-reward-lost": "terminal-unpaid",
}
# By their names in rlspec.auditing.kinds.faults.Fault.
OF_AGENTS = {
    "TIMEOUT_AS_TERMINATION": "time-out-as-terminal",
    "TIMEOUT_WINS": "time-out-wins",
    "RESET_OBSERVATION": "bootstrap-from-next-episode",
    "TERMINATION_IGNORED": "terminal-bootstraps",
    "MASK_INVERTED": "flag-inverted",
    "SAME_OBSERVATION": "same-state",
    "NO_DISCOUNT": "undiscounted",
    "MEAN_OVER_ACTIONS": "actions-averaged",
}
_BACKUPS = (
    "bcq_target bellman_optimality_backup ddpg_target double_q_target dqn_target masked_double_q_target "
    "masked_dqn_target offline_backup_naive offline_backup_penalty offline_backup_seen q_learning_update "
    "q_values quantile_target target_free_loss"
)
_SOLVERS = ("optimal_policy", "optimal_values", "policy_iteration")
BY_OPERATOR = {
    **{(operator, "undiscounted"): "undiscounted" for operator in _BACKUPS.split()},
    **{(operator, fault): fault for operator in _SOLVERS for fault in ("minimises", "myopic-policy")},
    ("gae", "time-out-ignored"): "bootstrap-from-next-episode",
    ("dqn_target", "max-starts-at-zero"): "max-starts-at-zero",
    ("bellman_optimality_backup", "starts-from-zero"): "max-starts-at-zero",
    ("q_learning_update", "same-state"): "same-state",
    ("q_learning_update", "same-action"): "same-action",
    ("quantile_target", "actions-averaged"): "actions-averaged",
}


def cost_command(operator: str, fault: str) -> str | None:
    """The command that shows an MDP on which this fault picks a worse policy, or None if there is none."""
    rule = BY_OPERATOR.get((operator, fault)) or _BOUNDARY.get(fault) or OF_AGENTS.get(fault)
    return f"rlspec refute {rule}" if rule else None
