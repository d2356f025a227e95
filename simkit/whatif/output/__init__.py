"""A result as a table, CSV and a page."""
