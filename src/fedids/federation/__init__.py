"""A coordinator and its sites, taking steps over one state. It knows no model."""
