"""Pipelines of stages: building, fitting, running, saving and loading them."""
