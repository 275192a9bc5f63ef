"""The options that several commands have, and their conversion to library arguments."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_args

from typer import Argument, Option

import bouts
from bouts.cli.printing import print_to_stderr, take_new_notes
from bouts.core.errors import InputError, make_unknown_name_error
from bouts.core.text import format_count

if TYPE_CHECKING:
    from bouts.data.dataset import Dataset
    from bouts.pipeline.model import Model
    from bouts.segmentation.segmenter import Segmenter

HTML_SUFFIXES = (".html", ".htm")
MODEL_SUFFIXES = (".bouts",)
# These are both reading options and recipe keys. Where there is a recipe, it determines them.
_SELECTION_KEYS = {"channels", "sensors"}
# The reading options that have a flag of their own or are internal, so no error suggests them.
_UNLISTED_READ_OPTIONS = {"columns", "label_file_roles", "label_column_override"}

Data = Annotated[
    list[str], Argument(metavar="DATA...", help="Files, directories, archives or globs.")
]
Columns = Annotated[
    list[str] | None,
    Option(
        "--column",
        metavar="ROLE=NAME",
        help="The column that has a role, as in time=Zeit or time=date+clock.",
    ),
]
Assignments = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="KEY=VALUE",
        help="A recipe key (window=4s, sensors=all) or reading option (unit=mg, gyro_unit=deg/s).",
    ),
]
RecipeName = Annotated[
    str, Option("--recipe", metavar="R", help="A built-in recipe or a TOML file.")
]
Metric = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="macro_f1, accuracy, mcc, auc, event_f1, or a class metric such as recall:A+B.",
    ),
]
Seed = Annotated[int, Option(metavar="N", help="The random seed. It determines the result.")]
Jobs = Annotated[
    int | None, Option(metavar="N", help="The thread count. By default the CPU count, up to 8.")
]
Cluster = Annotated[str | None, Option(metavar="ADDRESS", help="A Dask scheduler to run on.")]
Ignored = Annotated[int, Option(hidden=True)]  # for a --seed or --jobs that has no effect
TableFile = Annotated[
    Path | None, Option("-o", "--output", metavar="FILE", help="A .csv or .parquet file to write.")
]
ModelFile = Annotated[
    Path, Option("-o", "--output", metavar="M.bouts", help="The model file to write.")
]
Report = Annotated[Path | None, Option(metavar="FILE.html", help="An HTML report to write.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object and nothing else.")]


class OptionGroup:
    """A dataclass whose fields become command-line parameters; see `expand_option_groups`."""


@dataclass(frozen=True, kw_only=True)
class InputOptions(OptionGroup):
    """The input files, and the settings for reading and processing them."""

    data: Data
    labels: Annotated[
        list[str] | None,
        Option(
            metavar="FILE", help="Label files, or a pattern like '{label}_{subject}_{trial}.csv'."
        ),
    ] = None
    covariates: Annotated[
        list[str] | None, Option(metavar="FILE", help="Weather or climate series for case counts.")
    ] = None
    population: Annotated[
        str | None, Option(metavar="FILE", help="Each location's population.")
    ] = None
    columns: Columns = None
    assignments: Assignments = None

    def parse_settings(self, has_recipe: bool = True) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the keywords of `bouts.read`, including any side tables, and the recipe keys."""
        read_options, settings = split_settings(
            self.assignments, self.columns, has_recipe=has_recipe
        )
        side_tables = {"covariates": self.covariates, "population": self.population}
        return read_options | {key: files for key, files in side_tables.items() if files}, settings

    def read_dataset(
        self, read_options: Mapping[str, Any], *, is_acceleration: bool = True
    ) -> "Dataset":
        """Call `read_data` for these inputs."""
        return read_data(self.data, self.labels, read_options, is_acceleration=is_acceleration)


@dataclass(frozen=True, kw_only=True)
class RunOptions(OptionGroup):
    """How to cross-validate and where to compute. The fields are keywords of the library."""

    split: Annotated[
        str | None,
        Option(
            metavar="METHOD",
            help="subject, time, time:0.7, burst, column:NAME or shuffled. By default subject "
            "or, for one subject, time; burst if that subject has undated bursts.",
        ),
    ] = None
    seed: Seed = 0
    jobs: Jobs = None
    cluster: Cluster = None

    def validate(self) -> None:
        """Raise InputError for an invalid option. Call it before reading, which can be slow."""
        from bouts.core.parallel import count_threads, use_cluster
        from bouts.core.settings import check_seed
        from bouts.scoring.splits import check_split

        check_split(self.split)
        check_seed(self.seed)
        count_threads(self.jobs)
        with use_cluster(self.cluster):  # raises unless the scheduler responds
            pass


class Without:
    """The fields of a group that a command omits: `Annotated[InputOptions, Without("labels")]`."""

    def __init__(self, *field_names: str) -> None:
        self.field_names = field_names


def expand_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Return `command` with each `OptionGroup` parameter replaced by its fields, for Typer."""
    parameters: list[inspect.Parameter] = []
    groups: dict[str, tuple[type[OptionGroup], list[str]]] = {}
    for name, parameter in inspect.signature(command).parameters.items():
        base_type, *metadata = get_args(parameter.annotation) or [parameter.annotation]
        if isinstance(base_type, type) and issubclass(base_type, OptionGroup):
            omitted = {field_name for marker in metadata for field_name in marker.field_names}
            all_fields = inspect.signature(base_type).parameters.values()
            fields = [field for field in all_fields if field.name not in omitted]
            groups[name] = base_type, [field.name for field in fields]
            parameters += fields
        else:
            parameters.append(parameter.replace(kind=parameter.KEYWORD_ONLY))

    @wraps(command)
    def run_command(**arguments: Any) -> None:
        for name, (group_type, field_names) in groups.items():
            arguments[name] = group_type(**{key: arguments.pop(key) for key in field_names})
        command(**arguments)

    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {field.name: field.annotation for field in parameters}
    return run_command


def parse_assignments(assignments: Iterable[str] | None, flag: str) -> dict[str, str]:
    """Parse the KEY=VALUE arguments of the repeatable option `flag`."""
    values = {}
    for assignment in assignments or ():
        key, separator, value = assignment.partition("=")
        if not key.strip() or not separator:
            raise InputError(f"{flag} takes a name, = and a value, but got {assignment!r}.")
        values[key.strip()] = value
    return values


def split_settings(
    assignments: list[str] | None, columns: list[str] | None, *, has_recipe: bool = True
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the keywords of `bouts.read` and the recipe keys, from --set and --column."""
    from bouts.readers.options import ReadOptions

    settings = parse_assignments(assignments, "--set")
    read_keys = set(ReadOptions.model_fields) - (_SELECTION_KEYS if has_recipe else set())
    read_options = {key: settings.pop(key) for key in list(settings) if key in read_keys}
    if settings and not has_recipe:
        choices = sorted(read_keys - _UNLISTED_READ_OPTIONS)
        kind = "setting for reading files called"
        raise make_unknown_name_error(kind, next(iter(settings)), choices)
    roles = {role.lower(): name for role, name in parse_assignments(columns, "--column").items()}
    return {**read_options, "columns": roles}, settings


def load_model(path: Path, settings: Mapping[str, Any]) -> "Model | Segmenter":
    """Call `bouts.load`, but reject the settings that would change a fitted model's input."""
    if "channels" in settings:
        raise InputError("A model's channels are fixed. Map columns to them with --column x=NAME.")
    if "sensors" in settings:
        raise InputError(
            "A model's sensors are fixed, and are read automatically. Remove --set sensors, or "
            "give it to bouts train for a new model."
        )
    return bouts.load(path, settings)


def read_data(
    data: list[str],
    labels: list[str] | None,
    read_options: Mapping[str, Any],
    *,
    is_acceleration: bool = True,
) -> "Dataset":
    """Read a dataset, and print its size and notes.

    Unless `is_acceleration`, no unit is inferred for x, y and z, which may be positions.
    """
    dataset = bouts.read(data, labels or None, **read_options)
    if not is_acceleration:
        from bouts.preprocessing.joints import undo_sensor_inference

        dataset = undo_sensor_inference(dataset)
    rows = format_count(dataset.row_count, "row")
    recordings = format_count(len(dataset), "recording")
    subjects = format_count(len({recording.subject for recording in dataset}), "subject")
    print_to_stderr(f"Read {rows}: {recordings} of {subjects}.")
    print_to_stderr(*take_new_notes(dataset.collect_notes()))
    return dataset
