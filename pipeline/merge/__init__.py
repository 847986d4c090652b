"""From sources on disk to one store."""
