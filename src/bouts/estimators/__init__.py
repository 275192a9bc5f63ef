"""Classifiers and hidden Markov models. Fitted estimators are stored as NumPy arrays."""
