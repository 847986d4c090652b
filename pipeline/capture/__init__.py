"""What runs inside a rank, in the user's Python: standard library only, 3.9 and later."""
