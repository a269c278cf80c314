"""Traffic as it happens: an interface, or a log that grows."""
