"""What to load: inputs, known data sets, splits, and the synthetic fleet."""
