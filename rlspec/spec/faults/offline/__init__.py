"""Known faults, in modules that mirror those of the family's records."""
