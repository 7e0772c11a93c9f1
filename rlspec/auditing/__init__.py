"""Audits of what has no single function to check.

api.py      `rlspec.audit`: runs an agent's update on enough cases, and reports
lab/        what the agent is built from, and the record of what it did
kinds/      for each kind of agent, the exact gradients that it should have got
judging/    whether a record fits them, and if not, why
buffers/    `rlspec.audit_buffer`
black_box/  `rlspec.audit_black_box`

Of the first three folders, each imports only those above it.
"""
