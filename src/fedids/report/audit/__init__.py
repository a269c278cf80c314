"""Checks for what inflates or undermines a score."""
