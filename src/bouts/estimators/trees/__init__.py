"""Forests, boosting and single trees. `ensemble` stores and applies all of them."""
