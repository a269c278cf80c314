"""From frames to flows."""
