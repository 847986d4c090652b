"""Pure functions from a store to a pandas table. docs/reference/tables.md defines the columns."""
