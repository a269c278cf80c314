"""Captures and logs, a file for each format."""
