"""Matplotlib figures and HTML representations of plain arrays, for notebooks and reports."""
