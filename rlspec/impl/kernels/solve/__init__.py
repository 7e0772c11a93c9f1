"""Solving known MDPs: many small ones in Numba, and the rest in plain torch."""
