"""Pure functions on tables of cells."""
