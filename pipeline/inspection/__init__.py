"""Looks into a running job from outside, with py-spy."""
