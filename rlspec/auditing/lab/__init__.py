"""What an agent is built from, and the record of what it did. Nothing here knows the right answer."""
