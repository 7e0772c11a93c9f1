"""The categorical cross-entropy, fused with its gradient."""
