"""Searches for the best kernel for a product or convolution with its epilogue."""
