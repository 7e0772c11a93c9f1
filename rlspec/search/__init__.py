"""Counterexample MDPs: refuting a claim, and finding what a fault costs.

api, result                        `rlspec.refute` and what it returns
claims, inputs                     what a claim is, and what it may take
engine, jobs                       the plan of a search, and its pieces
grids, sampling, numbers           where cases come from
rules, fixed_points, costs, hints  from a faulty update rule to the claim that it is harmless
library/                           named claims
"""
