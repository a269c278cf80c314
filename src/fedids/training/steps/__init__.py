"""The steps that every model family shares."""
