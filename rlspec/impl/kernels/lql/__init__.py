"""Long-horizon Q-learning's loss, fused with its gradient."""
