"""A module for each page. Each reads a request, calls `triage`, and fills a template."""
