"""The pages for centre staff. They hold no script, so they are small and print as they look."""
