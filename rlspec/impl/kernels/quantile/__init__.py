"""The quantile Huber loss, fused with its gradient."""
