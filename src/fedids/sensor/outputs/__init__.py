"""The forms in which incidents and verdicts are reported."""
