"""Arrays and frames that may be larger than memory, and are read in batches."""
