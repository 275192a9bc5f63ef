"""Readers of label files, and the attachment of their spans to recordings."""
