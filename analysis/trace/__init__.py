"""One rank's trace: how its events nest, what they were called with, and what they mean."""
