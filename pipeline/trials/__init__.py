"""Tries changes on a training, and measures the speed-up that they give."""
