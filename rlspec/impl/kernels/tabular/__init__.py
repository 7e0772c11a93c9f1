"""Whole runs of the tabular learners, many steps of many runs in one call."""
