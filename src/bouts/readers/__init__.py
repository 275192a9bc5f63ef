"""From files and frames to recordings."""
