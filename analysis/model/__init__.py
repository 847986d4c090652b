"""The model of a campaign and its runs. docs/reference/model.md describes it."""
