"""HTML pages, their charts, and the data audit."""
