"""Hand-written kernels, one package each, and what they share. docs/kernels.md is their manual."""
