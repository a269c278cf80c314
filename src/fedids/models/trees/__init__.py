"""Boosted trees, grown from sums of rounded gradients."""
