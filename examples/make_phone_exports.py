"""Write simulated Sensor Logger exports and BORIS labels to `phone-study/`, for the tutorial.

The data has two properties that the tutorial deals with. Each video starts 6 s after its
recording, so the labels are 6 s early. And only the gyroscope distinguishes turning from walking.
"""

import zipfile
from pathlib import Path

import numpy as np
import polars as pl

import bouts

OUTPUT_DIRECTORY = Path("phone-study")
LABELLED_SUBJECTS = ("ana", "ben", "chloe", "dev")
NEW_SUBJECT = "eli"
DURATION_S, RATE_HZ = 300, 50
FIRST_START_NS = 1_714_554_000 * 10**9  # 2024-05-01 09:00 UTC
VIDEO_DELAY_S = 6.0
TAP_TIME_S = 8.0  # on the recording's clock
STANDARD_GRAVITY = 9.80665
METADATA = "version,device name,recording timezone,platform\n3,simulated,Europe/London,android\n"


def simulate_subject(seed: int) -> pl.DataFrame:
    """Return `time` (s), `x, y, z` (g), `gyro_x, gyro_y, gyro_z` (rad/s) and `label`."""
    samples = bouts.simulate_activity(1, DURATION_S, RATE_HZ, seed)
    # Every second bout of walking becomes turning, with no change to the acceleration.
    bout_number = pl.col("label").rle_id().alias("bout_number")
    samples = samples.with_columns(bout_number)
    is_even_bout = pl.col("bout_number").rank("dense").over("label") % 2 == 0
    is_turning = (pl.col("label") == "walking") & is_even_bout
    samples = samples.with_columns(
        label=pl.when(is_turning).then(pl.lit("turning")).otherwise("label")
    )

    gravity = samples.select(pl.col("x", "y", "z").rolling_mean(RATE_HZ, min_samples=1)).to_numpy()
    yaw_rate = 1.2 * (samples["label"] == "turning").to_numpy()
    noise = np.random.default_rng(seed).normal(0, 0.1, gravity.shape)
    gyro_x, gyro_y, gyro_z = (yaw_rate[:, None] * gravity + noise).T
    tap_g = 3.0 * ((pl.col("time") - TAP_TIME_S).abs() < 0.5 / RATE_HZ)
    return samples.with_columns(z=pl.col("z") + tap_g, gyro_x=gyro_x, gyro_y=gyro_y, gyro_z=gyro_z)


def write_export(path: Path, samples: pl.DataFrame, start_ns: int) -> None:
    """Write a zip with one CSV file per sensor, as Sensor Logger does on Android."""
    times = samples.select(
        time=start_ns + (pl.col("time") * 1e9).round().cast(pl.Int64), seconds_elapsed="time"
    )
    acceleration = samples.select(pl.col("z", "y", "x") * STANDARD_GRAVITY)
    angular_velocity = samples.select(z="gyro_z", y="gyro_y", x="gyro_x")
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("Metadata.csv", METADATA)
        for name, values in (("TotalAcceleration", acceleration), ("Gyroscope", angular_velocity)):
            archive.writestr(f"{name}.csv", times.hstack(values).write_csv(float_precision=4))


def make_boris_rows(subject: str, samples: pl.DataFrame) -> list[dict[str, str | float]]:
    """Return the rows of BORIS's aggregated export, with times on the video's clock."""
    spans = samples.group_by("bout_number", "label", maintain_order=True).agg(
        start_s=pl.min("time"), end_s=pl.max("time") + 1 / RATE_HZ
    )
    events = [("tap", "POINT", TAP_TIME_S, TAP_TIME_S)]
    events += [(label, "STATE", start_s, end_s) for _, label, start_s, end_s in spans.iter_rows()]
    return [
        {
            "Subject": subject,
            "Behavior": label,
            "Behavior type": event_type,
            "Start (s)": max(start_s - VIDEO_DELAY_S, 0.0),
            "Stop (s)": end_s - VIDEO_DELAY_S,
        }
        for label, event_type, start_s, end_s in events
    ]


def main() -> None:
    (OUTPUT_DIRECTORY / "exports").mkdir(parents=True, exist_ok=True)
    label_rows = []
    for index, subject in enumerate([*LABELLED_SUBJECTS, NEW_SUBJECT]):
        samples = simulate_subject(seed=index)
        start_ns = FIRST_START_NS + index * 3600 * 10**9
        if subject == NEW_SUBJECT:
            write_export(OUTPUT_DIRECTORY / f"{subject}.zip", samples, start_ns)
        else:
            write_export(OUTPUT_DIRECTORY / "exports" / f"{subject}.zip", samples, start_ns)
            label_rows += make_boris_rows(subject, samples)
    pl.DataFrame(label_rows).write_csv(OUTPUT_DIRECTORY / "boris.csv", float_precision=2)
    print(f"Wrote simulated exports and labels to {OUTPUT_DIRECTORY}/")


if __name__ == "__main__":
    main()
