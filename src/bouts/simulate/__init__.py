"""Seeded synthetic data for demos and tests. Scores on it say nothing about real data."""
