"""Known ways to be wrong, which diagnosis names. A module here mirrors the one that holds its operators.

`common`, `episodes` and `one_step` hold the faults that several families share.
"""
