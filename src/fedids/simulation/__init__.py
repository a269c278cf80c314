"""A fleet on one machine, and dealing rows to its sites."""
