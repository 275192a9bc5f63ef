"""Unsupervised segmentation of samples into the states of a hidden Markov model."""
