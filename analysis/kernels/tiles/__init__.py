"""Lists the ways to tile a product, and bounds each from the figures of a device."""
