"""Exact nearest neighbours, in memory linear in the points."""
