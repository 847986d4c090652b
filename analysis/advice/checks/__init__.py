"""One file for each group of causes. A check reads a `Case`, and yields its answers."""
