"""The command line's options. It imports nothing heavy, so that --help is quick."""

import argparse
import math
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}. See `{self.prog} --help`.\n")

    def setting(self, name: str, default: object = None, **options: Any) -> None:
        """An option that is also an environment variable."""
        variable = f"VSENSOR_{name.upper().replace('-', '_')}"
        options["help"] += f" [{variable}]"
        self.add_argument(f"--{name}", default=os.environ.get(variable) or default, **options)


def _number(kind: Callable[[str], float], wanted: str, holds: Callable[[float], bool]) -> Callable[[str], float]:
    def convert(text: str) -> float:
        try:
            if math.isfinite(value := kind(text)) and holds(value):
                return value
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"{text!r} is not {wanted}")

    return convert


_count = _number(int, "a whole number above 0", lambda value: value > 0)
_whole = _number(int, "a whole number from 0", lambda value: value >= 0)
_seed = _number(int, "a whole number from 0 to 4294967295", lambda value: 0 <= value < 2**32)
_port = _number(int, "a port from 0 to 65535", lambda value: 0 <= value < 2**16)
_positive = _number(float, "a number above 0", lambda value: value > 0)
_finite = _number(float, "a number", math.isfinite)
_from_zero = _number(float, "a number from 0", lambda value: value >= 0)


def _band(text: str) -> tuple[float, float]:
    low, colon, high = text.partition(":")
    if not colon:
        raise argparse.ArgumentTypeError(f"{text!r} is not LO:HI in Hz")
    return _positive(low), _positive(high)


def _range(text: str) -> tuple[str, tuple[float, float]]:
    name, _, bounds = text.rpartition("=")
    low, colon, high = bounds.partition(":")
    if not (name and colon and _finite(low) < _finite(high)):
        raise argparse.ArgumentTypeError(f"{text!r} is not CH=LO:HI with LO below HI")
    return name, (_finite(low), _finite(high))


def _encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise argparse.ArgumentTypeError(f"{name!r} is not an encoding, such as cp1250") from None
    return name


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _choice(*choices: str) -> dict[str, Any]:
    """argparse's own `choices` does not check a default, which may come from the environment."""

    def convert(text: str) -> str:
        if text not in choices:
            raise argparse.ArgumentTypeError(f"{text!r} is not one of {', '.join(choices)}")
        return text

    return {"type": convert, "metavar": "|".join(choices)}


_DEVICE: dict[str, Any] = _choice("cpu", "cuda", "webgpu") | {"help": "where the networks run (default: cpu)"}
_OUT: dict[str, Any] = {
    "type": Path,
    "required": True,
    "metavar": "FILE",
    "help": ".csv, .parquet, .npz, .tdms or .mat",
}


def _origins(text: str) -> list[str]:
    """As a browser sends them: in lower case, with no path and no default port."""
    origins = [
        re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", name.lower().rstrip("/")) for name in _names(text)
    ]
    for origin in origins:
        if not re.fullmatch(r"\*|https?://[\w.:\[\]-]+", origin):
            raise argparse.ArgumentTypeError(f"{origin!r} is not an origin like https://grafana.example:3000")
    return origins


def parse(words: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(prog="vsensor", description="Serves a failed sensor's signal, estimated from its neighbours.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> _Parser:
        return commands.add_parser(name, help=summary, description=summary)

    demo = command("demo", "Stream simulated structures into the shipped models, and show them on the live page.")
    _listening(demo, "a temporary folder")
    demo.setting("url", help="feed the service at this URL, and start none")
    demo.setting("browser", "yes", **_choice("yes", "no"), help="open the page, where there is a screen (default: yes)")
    demo.setting("seconds", type=_positive, help="stop after this long (default: at Ctrl-C)")

    serve = command("serve", "Run the service. Tokens come from VSENSOR_WRITE_TOKEN and VSENSOR_READ_TOKEN.")
    _listening(serve, "the user's data folder")
    serve.setting("models", type=Path, metavar="DIR", help="a folder of bundles (default: the shipped ones)")
    serve.setting("workers", 1, type=_count, metavar="N", help="processes that share the port (default: 1)")

    _training(command("train", "Learn a model from healthy recordings, and write its bundle."))

    evaluate = command("evaluate", "Score a bundle on other recordings.")
    evaluate.add_argument("bundle", type=Path)
    _reading(evaluate)
    evaluate.add_argument(
        "--report", type=Path, default=Path("report.html"), metavar="FILE", help="(default: report.html)"
    )
    evaluate.add_argument("--json", action="store_true", help="print JSON in place of a table")

    fill = command("fill", "Repair a recording offline, one output row for each input row.")
    fill.add_argument("bundle", type=Path)
    _reading(fill)
    fill.add_argument("--out", **_OUT)
    fill.add_argument("--faulty", action="append", default=[], metavar="CH", help="replace all of this channel")

    for each in (evaluate, fill):
        each.add_argument("--device", default="cpu", **_DEVICE)

    inspect = command("inspect", "Say how a file is read: its channels, rate and start, and what is left out.")
    _reading(inspect)
    inspect.add_argument("--json", action="store_true", help="print JSON in place of a table")

    replay = command("replay", "Send a recording as a gateway would. The token comes from VSENSOR_WRITE_TOKEN.")
    _reading(replay)
    _of_stream(replay)
    replay.add_argument("--model", help="first put the stream on this model, unless it is on it")
    replay.add_argument(
        "--speed", type=_from_zero, default=1, metavar="X", help="times real time; 0 is no pacing (default: 1)"
    )
    replay.add_argument("--frame-rows", type=_count, metavar="N", help="rows a frame (default: a tenth of a second)")
    replay.add_argument(
        "--index", type=_whole, metavar="N", help="the file's first row (default: by its start time, or else 0)"
    )
    replay.add_argument(
        "--patience", type=_from_zero, default=600, metavar="S", help="seconds to keep reconnecting (default: 600)"
    )

    export = command("export", "Save a stream's rows. The token comes from VSENSOR_READ_TOKEN or VSENSOR_WRITE_TOKEN.")
    _of_stream(export)
    export.add_argument(
        "--from", dest="start", metavar="T", help="epoch milliseconds, or ISO 8601 with a zone (default: its first row)"
    )
    export.add_argument("--to", metavar="T", help="included (default: its last row)")
    export.add_argument("--channel", action="append", default=[], metavar="CH", help="(default: all)")
    export.add_argument("--values-only", action="store_true", help="leave out what says which values are estimates")
    export.add_argument("--out", **_OUT)

    simulate = command("simulate", "Write recordings of a simulated structure.")
    simulate.add_argument("structure", choices=["six-dof", "plate", "beam", "frame"])
    simulate.add_argument("--out", type=Path, required=True, metavar="DIR")
    simulate.add_argument("--scale", type=_positive, help="frame: what multiplies the ground motions (default: 0.2)")

    reproduce = command("reproduce", "Rerun one of the papers' studies, and print our figures beside the published.")
    reproduce.add_argument("study", choices=["six-dof", "plate", "beam", "activations", "frame"])
    reproduce.add_argument("--plot", type=Path, metavar="FILE", help="(default: STUDY.svg)")
    reproduce.add_argument("--json", action="store_true", help="print JSON in place of tables")
    for each in (simulate, reproduce):
        each.add_argument("--seed", type=_seed, default=0)
        each.add_argument("--motions", type=Path, metavar="DIR", help="frame: PEER AT2 records, not synthetic ones")
    return parser.parse_args(words)


def _listening(parser: _Parser, default_data: str) -> None:
    parser.setting("host", "127.0.0.1", metavar="H", help="any but loopback needs a write token (default: 127.0.0.1)")
    parser.setting("port", 8000, type=_port, metavar="N", help="0 takes a free one (default: 8000)")
    parser.setting("redis", metavar="URL", help="Redis 7 or Valkey, a server or a cluster's node (default: start one)")
    parser.setting(
        "data", type=Path, metavar="DIR", help=f"the archive, and a started Redis's files (default: {default_data})"
    )
    parser.setting("device", "cpu", **_DEVICE)
    parser.setting("retention", 3600, type=_positive, metavar="S", help="a stream's seconds in Redis (default: 3600)")
    parser.setting("retention-mb", 256, type=_positive, metavar="X", help="and its most megabytes there (default: 256)")
    parser.setting("archive-days", type=_positive, metavar="X", help="delete files this old (default: never)")
    parser.setting("archive-gb", type=_positive, metavar="X", help="delete the oldest files past this (default: never)")
    parser.setting(
        "min-free-mb",
        type=_from_zero,
        metavar="X",
        help="refuse frames below this (default: 10%% of the disk, to 500)",
    )
    parser.setting("cors-origins", [], type=_origins, metavar="URL,...", help="the sites of dashboards that may call")
    parser.setting("max-streams", 10_000, type=_count, metavar="N", help="(default: 10000)")
    parser.setting("max-connections", 2000, type=_count, metavar="N", help="for each worker (default: 2000)")
    parser.setting(
        "token-dir", type=Path, metavar="DIR", help="keep tokens here, generated once, unless they are given"
    )


def _of_stream(parser: _Parser) -> None:
    parser.add_argument("--url", required=True, help="the service, as in http://127.0.0.1:8000")
    parser.add_argument("--stream", required=True)


def _reading(parser: _Parser) -> None:
    formats = "CSV and its kin, TOA5, TDMS, LVM, UFF, miniSEED, MAT, Parquet, NPZ or AT2"
    parser.add_argument("files", type=Path, nargs="+", metavar="FILE", help=f"{formats}; or a folder of them")
    add = parser.add_argument_group("where a file is ambiguous").add_argument
    add("--rate", type=_positive, metavar="HZ", help="the sample rate, for a file that states none or several")
    add("--time-column", metavar="NAME", help="the column of time stamps, or `none` to ignore them")
    add("--group", metavar="NAME", help="a TDMS group, or a MAT variable of the right length")
    add("--header-line", type=_count, metavar="N", help="the line that names the columns")
    add("--decimal", choices=["point", "comma"], help="the decimal mark")
    add("--date-order", choices=["dmy", "mdy"], help="of dates like 01/02/2024")
    add("--encoding", type=_encoding, metavar="NAME", help="of text that is not UTF-8, UTF-16 or Windows-1252")
    add("--leave-out", action="append", default=[], metavar="NAME", help="a column that is not a channel")


def _training(parser: _Parser) -> None:
    add = parser.add_argument
    _reading(parser)
    add("--out", type=Path, required=True, metavar="DIR", help="the bundle; the folder's name is the model's")
    add(
        "--kind",
        choices=["adaptive", "linear", "response-cnn", "cwt-cnn"],
        default="adaptive",
        help="(default: adaptive)",
    )
    add("--target", action="append", default=[], metavar="CH", help="a channel to train for (default: all)")
    add("--references", type=_names, default=[], metavar="CH,...", help="what to estimate from (default: chosen)")
    add("--lookahead", type=_whole, metavar="N", help="later rows to wait for (default: 16; response-cnn 0)")
    add("--band", type=_band, metavar="LO:HI", help="estimate only these Hz; cwt-cnn: the wavelets' range (1:10)")
    add(
        "--range",
        type=_range,
        action="append",
        default=[],
        metavar="CH=LO:HI",
        help="what a channel can measure; a sample outside it is replaced",
    )
    add("--seed", type=_seed, default=0)

    add = parser.add_argument_group("both networks (defaults: response-cnn, cwt-cnn)").add_argument
    add("--steps", type=_count, metavar="N", help="at most this many (20000, 10000)")
    add("--batch-size", type=_count, metavar="N", help="(100, 32)")
    add("--learning-rate", type=_positive, metavar="X", help="at the first step (0.001, 0.003)")
    add("--patience", type=_count, metavar="N", help="stop after N steps with no gain (a quarter of the steps)")

    add = parser.add_argument_group("cwt-cnn").add_argument
    add("--no-cwt", action="store_true", default=None, help="give it zeros in place of the wavelet bands")

    add = parser.add_argument_group("response-cnn").add_argument
    add("--window", type=_count, metavar="N", help="n_t, the rows it sees (24)")
    add("--kernel1", type=_count, metavar="N", help="k_1 (8)")
    add("--kernel2", type=_count, metavar="N", help="k_2 (5)")
    add("--filters", type=_count, metavar="N", help="c (20)")
    add("--hidden", type=_count, metavar="N", help="h (5)")
    add("--activation", choices=["tanh", "sigmoid", "relu"], help="(tanh)")
