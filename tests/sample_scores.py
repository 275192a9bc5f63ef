"""A reference scorer, which looks up each labelled sample in a bouts table."""

import numpy as np
import polars as pl


def join_bouts(samples, table, time="time"):
    """Return the labelled samples with the `predicted` label and `confidence` of their bout."""
    keys = [name for name in ("subject", "recording") if name in samples.columns] or None
    table = table.select(*keys or (), "start", "end", "confidence", predicted="label").sort("start")
    joined = (
        samples.drop_nulls("label")
        .sort(time)
        .join_asof(table, left_on=time, right_on="start", by=keys, check_sortedness=False)
    )
    is_covered = pl.col(time) < pl.col("end")
    return joined.with_columns(
        predicted=pl.when(is_covered).then("predicted").otherwise(pl.lit("no_bout"))
    )


def compute_calibration_error(joined):
    """Return the expected calibration error in ten bins, over the samples given a behaviour."""
    named = joined.filter(~pl.col("predicted").is_in(["no_bout", "unknown", "not_worn"]))
    confidence = named["confidence"].to_numpy()
    errors = confidence - (named["label"] == named["predicted"]).to_numpy()
    bins = np.minimum(confidence * 10, 9).astype(int)
    return np.abs(np.bincount(bins, errors)).sum() / len(named)
