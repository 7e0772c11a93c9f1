"""The fused reverse scan behind every return and advantage."""
