"""From a store to tables, and from tables to a report."""
