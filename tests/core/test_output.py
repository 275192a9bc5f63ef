import numpy as np
import polars as pl
import pytest

from bouts.core.output import write_table


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_an_interrupted_write_keeps_the_old_file_and_leaves_no_temporary_file(write_file, name):
    def generate_frames():
        yield pl.DataFrame({"a": np.arange(100_000)})
        raise KeyboardInterrupt

    path = write_file(name, "old")
    with pytest.raises(KeyboardInterrupt):
        write_table(path, generate_frames())
    assert (path.read_text(), list(path.parent.iterdir())) == ("old", [path])


def test_csv_output_escapes_spreadsheet_formulas(tmp_path):
    labels = ["=1+1", "@SUM(A1)", "+cmd", "-1", "walk"]
    write_table(path := tmp_path / "out.csv", [pl.DataFrame({"label": labels})])
    assert path.read_text().split()[1:] == ["'=1+1", "'@SUM(A1)", "'+cmd", "-1", "walk"]
