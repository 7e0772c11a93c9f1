"""The exact gradients of each kind of agent.

registry.py lists the kinds. Each maps a View of one backward pass to the Terms of its loss.
"""
