"""Readers of the exports of apps and loggers, one module per format."""
