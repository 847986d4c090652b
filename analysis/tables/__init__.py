"""Pure functions from a store to a pandas table. docs/tables.md defines the columns."""
