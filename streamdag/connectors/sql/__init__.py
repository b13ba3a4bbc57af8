"""SQL databases. Transactions use no polars, because they run in a process that may fork afterwards."""
