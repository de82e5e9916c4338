"""Each command's options. Its work is imported only when it runs, so that --help is quick."""

from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter
from pydantic import BaseModel, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from vsensor.cli.training_options import TrainingOptions
from vsensor.errors import validated
from vsensor.recordings.reading import Reading, ReadingOptions
from vsensor.settings import OPTIONS, DemoOptions, Device, ServeOptions
from vsensor_training.kinds.base import Seed

_FLAT = Parameter(name="*")  # Each field of the model is an option.
_FORMATS = "CSV and its kin, TOA5, TDMS, LVM, UFF, miniSEED, MAT, Parquet, NPZ or AT2; or a folder of them."
Files = Annotated[list[Path], Parameter(help=_FORMATS)]
Out = Annotated[Path, Parameter(help="A .csv, .parquet, .npz, .tdms or .mat file.")]
Json = Annotated[bool, Parameter(help="Print JSON in place of a table.")]
OnDevice = Annotated[Device, Parameter(help=ServeOptions.model_fields["device"].description)]
Ambiguous = Annotated[ReadingOptions | None, Parameter(name="*", group="Where a file is ambiguous")]


class OfStream(BaseModel):
    model_config = OPTIONS

    url: str
    """The service, as in http://127.0.0.1:8000."""
    stream: str


class ReplayOptions(OfStream):
    model: str | None = None
    """First put the stream on this model, unless it is on it."""
    speed: NonNegativeFloat = 1
    """Times real time. 0 is no pacing."""
    frame_rows: PositiveInt | None = None
    """By default, a tenth of a second's."""
    index: NonNegativeInt | None = None
    """The file's first row. By default it is placed by its start time, or else at 0."""
    patience: NonNegativeFloat = 600
    """The seconds to keep reconnecting."""


class ExportOptions(OfStream):
    out: Out
    start: Annotated[str, Parameter(name="--from", show_default=False)] = ""
    """Epoch milliseconds, or ISO 8601 with a zone. By default, the stream's first row."""
    to: Annotated[str, Parameter(show_default=False)] = ""
    """Included. By default, the last row."""
    channel: list[str] = Field(default_factory=list)
    """By default, all."""
    values_only: bool = False
    """Leave out what says which values are estimates."""


class Shaking(BaseModel):
    model_config = OPTIONS

    seed: Seed = 0
    motions: Path | None = None
    """For the frame: a folder of PEER AT2 records, in place of synthetic ones."""


class SimulateOptions(Shaking):
    out: Path
    """A folder."""
    scale: PositiveFloat | None = None
    """For the frame: what multiplies the ground motions. By default, that of the paper's first load case."""


def demo(*, options: Annotated[DemoOptions | None, _FLAT] = None) -> None:
    from vsensor.cli.demo import run

    run(options or validated(DemoOptions, {}))


def serve(*, options: Annotated[ServeOptions | None, _FLAT] = None) -> None:
    from vsensor.cli.serve import run

    run(options or validated(ServeOptions, {}))


def train(
    files: Files,
    /,
    *,
    out: Annotated[Path, Parameter(help="The bundle. The folder's name is the model's.")],
    options: Annotated[TrainingOptions | None, _FLAT] = None,  # type: ignore[valid-type]
    reading: Ambiguous = None,
) -> None:
    from vsensor.cli.train import run

    run(files, out, _given(options) | _given(reading))


def evaluate(
    bundle: Path,
    files: Files,
    /,
    *,
    report: Path = Path("report.html"),
    json: Json = False,
    device: OnDevice = "cpu",
    reading: Ambiguous = None,
) -> None:
    from vsensor.cli.evaluate import run

    run(bundle, device, files, Reading(**_given(reading)), report, json)


def fill(
    bundle: Path,
    files: Files,
    /,
    *,
    out: Out,
    faulty: Annotated[list[str] | None, Parameter(help="Replace all of this channel.")] = None,
    device: OnDevice = "cpu",
    reading: Ambiguous = None,
) -> None:
    from vsensor.cli.fill import run

    run(bundle, device, files, Reading(**_given(reading)), out, faulty or [])


def inspect(files: Files, /, *, json: Json = False, reading: Ambiguous = None) -> None:
    from vsensor.cli.inspect import run

    run(files, Reading(**_given(reading)), json)


def replay(files: Files, /, *, options: Annotated[ReplayOptions, _FLAT], reading: Ambiguous = None) -> None:
    from vsensor.cli.replay import run

    run(files, Reading(**_given(reading)), options)


def export(*, options: Annotated[ExportOptions, _FLAT]) -> None:
    from vsensor.cli.export import run

    run(options)


def simulate(
    structure: Literal["six-dof", "plate", "beam", "frame"], /, *, options: Annotated[SimulateOptions, _FLAT]
) -> None:
    from vsensor.cli.simulate import run

    run(structure, options)


def reproduce(
    study: Literal["six-dof", "plate", "beam", "activations", "frame"],
    /,
    *,
    plot: Annotated[Path | None, Parameter(help="By default, STUDY.svg.")] = None,
    json: Json = False,
    options: Annotated[Shaking | None, _FLAT] = None,
) -> None:
    from vsensor.cli.reproduce import run

    run(study, options or Shaking(), plot or Path(f"{study}.svg"), json)


def _given(options: BaseModel | None) -> dict[str, Any]:
    return options.model_dump(exclude_unset=True) if options else {}
