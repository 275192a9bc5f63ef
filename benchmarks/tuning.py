"""The 2020 thesis's search and grid on MobiFall, compared with scikit-learn and random search.

python -m benchmarks.tuning
"""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import GroupKFold, cross_val_predict

import bouts
from benchmarks.common import SHARED_DIRECTORY, measure_command, print_table
from bouts.experiments.evaluation import prepare_training

MOBIFALL_PATH = SHARED_DIRECTORY / "data/mobifall/samples.parquet"
GRID = {"classifier": "forest,mlp,svm", "overlap": "25%,50%,75%", "window": "1s,2s,3s,4s,5s,6s"}
TIMED_CANDIDATE_COUNT = 6
BUDGET = 140


def time_against_scikit_learn(data: bouts.Dataset) -> Iterator[list[str]]:
    """scikit-learn's time is extrapolated from a random sample of the candidates."""
    tuning = bouts.tune(data, "falls-2020")
    table = prepare_training(data, bouts.load_recipe("falls-2020")).table
    (fold,) = tuning.evaluation.split.folds
    x, y, groups = (column[fold.train] for column in (table.features, table.label, table.subject))
    candidates, rng = tuning.history.candidates, np.random.default_rng(0)
    start_s = time.perf_counter()
    for index in rng.choice(len(candidates), TIMED_CANDIDATE_COUNT, replace=False):
        bag_fraction, tree_count, feature_count, _ = candidates[index].values()
        forest = RandomForestClassifier(
            tree_count, max_features=feature_count, max_samples=bag_fraction, n_jobs=2
        )
        cross_val_predict(forest, x, y, groups=groups, cv=GroupKFold(5))
    reference_s = (time.perf_counter() - start_s) / TIMED_CANDIDATE_COUNT * len(candidates)
    speedup = reference_s / tuning.seconds
    yield [str(len(candidates)), f"{tuning.seconds:.0f}", f"{reference_s:,.0f}", f"{speedup:.0f}"]


def time_one_and_two_jobs(output_directory: Path) -> Iterator[list[str]]:
    commands = {
        "`tune`, the thesis's search": ["tune", "-o", output_directory / "m.bouts"],
        "`compare`, the thesis's grid": ["compare", *(f"--vary={k}={v}" for k, v in GRID.items())],
    }
    for name, command in commands.items():
        one_job_s, two_jobs_s = (
            measure_command(*command, MOBIFALL_PATH, "--recipe=falls-2020", f"--jobs={jobs}")[0]
            for jobs in (1, 2)
        )
        yield [name, f"{one_job_s:.0f}", f"{two_jobs_s:.0f}", f"{one_job_s / two_jobs_s:.2f}"]


def format_mean_and_std(values: list[float]) -> str:
    return f"{np.mean(values):.3f} ± {np.std(values, ddof=1):.3f}"


def score_search_methods(data: bouts.Dataset) -> Iterator[list[str]]:
    for name, search in (("Swarm", "pso"), ("Random search", "random")):
        runs = [
            bouts.tune(data, "falls-2020", search=search, budget=BUDGET, seed=seed)
            for seed in range(5)
        ]
        yield [
            name,
            format_mean_and_std([max(run.history.scores) for run in runs]),
            format_mean_and_std([run.score for run in runs]),
            format_mean_and_std([run.default_score for run in runs]),
        ]
    nested = bouts.tune(data, "falls-2020", budget=BUDGET, nested=True)
    scores = (max(nested.history.scores), nested.score, nested.default_score)
    yield ["Swarm, nested, one seed", *(f"{score:.3f}" for score in scores)]


def score_grid(data: bouts.Dataset) -> Iterator[list[str]]:
    rows = bouts.compare(data, "falls-2020", GRID).rows
    window_count = len(GRID["window"].split(","))
    for start in range(0, len(rows), window_count):
        name = f"`{rows[start]['classifier']}`, {rows[start]['overlap']}"
        yield [name, *(f"{row['score']:.3f}" for row in rows[start : start + window_count])]


if __name__ == "__main__":
    mobifall = bouts.read(MOBIFALL_PATH)
    header = "Candidates | `bouts.tune` (s) | scikit-learn, estimated (s) | Times"
    print_table(header, time_against_scikit_learn(mobifall))
    with tempfile.TemporaryDirectory() as directory:
        header = "Command | One job (s) | Two jobs (s) | Times"
        print_table(header, time_one_and_two_jobs(Path(directory)))
    header = "Method | In the search | Tuned, unseen | Untuned, unseen"
    print_table(header, score_search_methods(mobifall))
    print_table("Classifier, overlap | 1 s | 2 s | 3 s | 4 s | 5 s | 6 s", score_grid(mobifall))
