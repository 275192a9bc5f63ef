"""Cross-validation, comparison of settings, and hyperparameter search."""
