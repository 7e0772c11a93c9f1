"""The categorical projection."""
