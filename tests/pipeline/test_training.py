import pytest

import bouts
from bouts.readers.tables import typed


@pytest.mark.parametrize(
    ("recipe", "simulate_data", "settings"),
    [
        ("activity", lambda: bouts.simulate_activity(2, 120), {"classifier.rounds": 10}),
        ("falls", lambda: bouts.simulate_falls(2, 18), {"classifier.trees": 20}),
        ("cattle", lambda: bouts.simulate_collars(2, 3600), {}),
    ],
)
def test_the_model_file_does_not_depend_on_the_read_chunk_size(
    monkeypatch, tmp_path, recipe, simulate_data, settings
):
    for row_count in (1 << 17, 777):
        monkeypatch.setattr(typed, "_BATCH_ROWS", row_count)
        model = bouts.train(simulate_data(), recipe, evaluate=False, settings=settings)
        model.save(tmp_path / f"{row_count}.bouts")
    assert len({path.read_bytes() for path in tmp_path.iterdir()}) == 1
