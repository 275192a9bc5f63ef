"""Probabilistic forecasts of case counts, with alert levels and backtests."""
