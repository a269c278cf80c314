"""The detector at work on one network, for a file or for months."""
