"""Synthetic weekly case counts of a disease that is driven by rainfall."""

import numpy as np
import polars as pl

_RAIN_LAG_WEEKS = 3


def simulate_outbreak(locations: int = 6, weeks: int = 320, seed: int = 0) -> pl.DataFrame:
    """Simulate weekly case counts, as input for `bouts.forecast`.

    Log incidence is autoregressive, coupled between locations, and driven by seasonal rainfall
    three weeks earlier. The data is for demos and tests, not for validation.

    Parameters
    ----------
    locations : int, default 6
        The number of locations.
    weeks : int, default 320
        The number of weeks, starting on 2019-01-07.
    seed : int, default 0
        The random seed.

    Returns
    -------
    polars.DataFrame
        One row per location and week, with columns `location`, `time` (the week's first day),
        `cases`, `population` and `rain`.

    Examples
    --------
    >>> import bouts
    >>> bouts.simulate_outbreak(locations=2, weeks=10).shape
    (20, 5)
    """
    rng = np.random.default_rng(seed)
    week_indices = np.arange(weeks)
    population = rng.integers(50, 900, (locations, 1)) * 1000
    phase = 2 * np.pi * week_indices / 52.18 + rng.normal(0, 0.4, (locations, 1))
    rain = 30 * (1 + 0.7 * np.sin(phase)) * rng.gamma(2, 0.5, (locations, weeks))
    log_risk = np.zeros((locations, weeks))
    for week in range(_RAIN_LAG_WEEKS, weeks):
        previous = log_risk[:, week - 1]
        rain_effect = 0.011 * (rain[:, week - _RAIN_LAG_WEEKS] - 30)
        coupling = 0.08 * (previous.mean() - previous)
        change = rain_effect + coupling + rng.normal(0, 0.12, locations)
        log_risk[:, week] = 0.85 * previous + change
    overdispersion = rng.gamma(40, 1 / 40, rain.shape)
    cases = rng.poisson(population * 4e-5 * np.exp(log_risk) * overdispersion)
    return pl.DataFrame(
        {
            "location": [f"simulated-{i + 1}" for i in range(locations) for _ in range(weeks)],
            "time": np.tile(np.datetime64("2019-01-07") + 7 * week_indices, locations),
            "cases": cases.ravel(),
            "population": population.repeat(weeks),
            "rain": rain.ravel().round(1),
        }
    )
