"""Events and dimension tables to `features`: readable values, one column for each field."""
