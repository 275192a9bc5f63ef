"""Daily time budgets, and departures from each subject's baseline."""
