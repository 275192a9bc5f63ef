"""bouts summarize"""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import bouts
from bouts.cli import options
from bouts.cli.printing import (
    format_cell,
    print_json,
    print_lines,
    print_paths,
    print_table,
    take_new_notes,
)
from bouts.core.file_guard import declare_outputs

if TYPE_CHECKING:
    from bouts.summaries.summary import Summary

_MAX_PRINTED_REASONS = 30
_MAX_PRINTED_DAYS = 14


def summarize(
    tables: Annotated[
        list[str], Argument(metavar="BOUTS...", help="Tables that bouts predict wrote.")
    ],
    output: options.TableFile = None,
    min_wear: Annotated[
        str,
        Option(metavar="DURATION", help="The wear time, without unknown time, of a valid day."),
    ] = "12h",
    columns: options.Columns = None,
    assignments: options.Assignments = None,
    seed: options.Ignored = 0,
    jobs: options.Ignored = 0,
    report: options.Report = None,
    as_json: options.Json = False,
) -> None:
    """Total each subject's time by label and day, and flag deviations from its baseline."""
    from bouts.core.output import TABLE_SUFFIXES, write_table

    declare_outputs((output, TABLE_SUFFIXES), (report, options.HTML_SUFFIXES))
    read_options, _ = options.split_settings(assignments, columns, has_recipe=False)
    summary = bouts.summarize(tables, min_wear=min_wear, report=report, **read_options)
    if output:
        write_table(output, [summary.table])
    if as_json:
        print_json(summary.to_dict())
        return
    print_summary(summary)
    print_paths(table=output, report=report)


def print_summary(summary: "Summary") -> None:
    """Print the judgement, its reasons, the time by label, the wear time and the notes."""
    from bouts.summaries import wording

    print_lines(summary.format_summary())
    flag_reasons = [flag["reason"] for flag in summary.flags]
    for reasons in (wording.list_data_problems(summary), flag_reasons):
        print_lines(*reasons[-_MAX_PRINTED_REASONS:])
        if len(reasons) > _MAX_PRINTED_REASONS:
            print_lines(
                f"These are the last {_MAX_PRINTED_REASONS} of {len(reasons):,}; --json has all."
            )
    rows = [["label", "hours per valid day", "bouts per valid day", "of wear time", "total"]]
    rows += [
        [
            label,
            format_cell(day_s and day_s / 3600, ".1f"),
            format_cell(day_bouts, ".1f"),
            format_cell(share, ".0%"),
            wording.format_hours(duration_s),
        ]
        for label, duration_s, share, day_s, day_bouts in summary.label_table.rows()
    ]
    if len(rows) > 1:
        print_lines("")
        print_table(rows if summary.wear.is_valid.any() else [row[:1] + row[3:] for row in rows])
    print_lines("", wording.format_wear(summary))
    if len(summary.wear_table) <= _MAX_PRINTED_DAYS:
        _print_wear_table(summary)
    print_lines("", *take_new_notes(summary.notes))


def _print_wear_table(summary: "Summary") -> None:
    rows = [
        [
            row["subject"],
            str(row["day"]),
            *(f"{row[name] / 3600:.1f}" for name in ("wear_s", "unknown_s", "not_worn_s")),
            *("yes" if row[name] else "no" for name in ("valid", "assessed")),
        ]
        for row in summary.wear_table.rows(named=True)
    ]
    header = ["subject", "day", "worn h", "unknown h", "not worn h", "valid", "assessed"]
    print_table([header, *rows], text_column_count=2)
