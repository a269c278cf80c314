"""Model families: the classifiers that a run can train."""
