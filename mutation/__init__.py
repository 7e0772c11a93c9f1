"""Mutation testing of a copy of one commit. docs/mutation-testing.md describes it."""
