"""The stages from raw samples to evenly spaced ones, and the inspection of recordings."""
