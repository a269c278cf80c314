"""Network traffic as records, from files and as it happens."""
