"""Splits into folds, metrics, and the scores of out-of-fold predictions."""
