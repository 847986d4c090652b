"""From a campaign file to a store: launch, capture, read and merge."""
