"""Recipes, the steps that they list, and the run that they make."""
