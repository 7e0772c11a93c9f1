"""Whether the record of an agent fits its kind, and if not, why."""
