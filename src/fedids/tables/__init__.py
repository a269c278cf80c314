"""Reading tables, and the schema that describes them."""
