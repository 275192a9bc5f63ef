"""Describing windows by numbers."""
