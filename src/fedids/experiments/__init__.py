"""Comparisons: variants, their baselines, and the statistics over seeds."""
