import polars as pl
import pytest

import bouts


@pytest.mark.parametrize(
    ("transform", "python_remedy", "command_remedy"),
    [
        (lambda frame: frame.drop("label"), 'columns={"label": "NAME"}', "--column label=NAME"),
        (lambda frame: frame.drop("label"), 'labels="FILE"', "--labels FILE"),
        (
            lambda frame: frame.with_columns(pl.col("time") * 100),
            'time_unit="ms"',
            "--set time_unit=ms",
        ),
        (
            lambda frame: frame.head(500).with_columns(label=pl.col("time") > 5),
            "evaluate=False",
            "--no-evaluate",
        ),
    ],
)
def test_an_error_names_a_keyword_in_python_and_a_flag_in_a_command(
    held_out_samples, run_command, write_file, transform, python_remedy, command_remedy
):
    path = write_file("samples.csv", transform(held_out_samples).write_csv())
    command_message = " ".join(run_command("evaluate", path, status=2).err.split())
    # The command runs first, to check that its syntax does not outlast it.
    with pytest.raises(bouts.InputError) as error_info:
        bouts.evaluate(path)
    python_message = str(error_info.value)
    assert command_remedy in command_message
    assert python_remedy not in command_message
    assert python_remedy in python_message
    assert " --" not in python_message
