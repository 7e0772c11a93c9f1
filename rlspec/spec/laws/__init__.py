"""What must be true of each operator beyond its definition, by family. See `rlspec.spec.law`.

`calculus` and `expectations` hold what several families share.
"""
