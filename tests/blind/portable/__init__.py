"""A right body for every operator, named after it and written over an array namespace `xp`."""

from . import continuous_control, offline, planning, policies, populations, sequences, values  # noqa: F401
