"""Tables and queries: the only package that knows SQL. Queries are functions of a connection."""
