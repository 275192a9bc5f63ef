"""Readers of case counts by location, with covariates and populations."""
