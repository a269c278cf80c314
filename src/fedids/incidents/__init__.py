"""From findings to a short list of incidents."""
