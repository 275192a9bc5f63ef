"""One reader for tables, whatever holds them."""
