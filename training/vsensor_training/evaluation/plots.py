"""Truth beside estimate, as SVG."""

import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from vsensor.analysis.spectra import spectrum
from vsensor.engine.results import BAND_SIGMAS, Floats

SHEET_MARK = b'class="vsensor"'  # Near the start of a file of plots.
_SHOWN_ROWS = 240
_PANEL_INCHES = 5.4, 2.3
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "vsensor",  # The same plot gives the same file.
    "text.parse_math": False,  # A name or a unit stays text.
    "font.size": 8,
    "axes.formatter.useoffset": False,  # A tick shows the whole value, with as many digits as tell it from the next.
    "axes.grid": True,
    "axes.xmargin": 0,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 8,
    "axes.titley": 1,
    "grid.color": "#e4e8ec",
    "lines.linewidth": 1,
}


class Trace(NamedTuple):
    """One channel's rows. NaN is no estimate."""

    truth: Floats
    estimate: Floats
    sigma: Floats


def channel_plots(trace: Trace, rate_hz: float, unit: str) -> str:
    """The rows around the largest peak, and the spectra, to be put into a page."""
    with _figure(1) as (figure, (time, frequency)):
        _plot_time(time, trace, rate_hz, unit)
        _plot_spectrum(frequency, trace, rate_hz, unit)
        return _svg(figure)


def sheet(panels: Sequence[tuple[Trace, float, str]], caption: str) -> str:
    """A file of plots, two to a row. Each panel has its rate and its title."""
    with _figure(-(-len(panels) // 2), caption) as (figure, all_axes):
        for axes, panel in zip(all_axes, panels, strict=False):
            _plot_time(axes, *panel)
        for axes in all_axes[len(panels) :]:
            axes.remove()
        return _svg(figure)


@contextmanager
def _figure(rows: int, caption: str = "") -> Iterator[tuple[Figure, list[Axes]]]:
    """Its margins are fixed, since a layout that measures the text would draw everything twice."""
    width, height = 2 * _PANEL_INCHES[0], rows * _PANEL_INCHES[1] + 0.4 * bool(caption)
    margins = {"left": 0.08, "right": 0.99, "bottom": 0.45 / height, "top": 1 - (0.65 if caption else 0.25) / height}
    with matplotlib.rc_context(_STYLE):
        figure = Figure((width, height))
        figure.text(0.01, 1 - 0.25 / height, caption, size=10)
        yield figure, list(figure.subplots(rows, 2, squeeze=False, gridspec_kw=margins | {"hspace": 0.5}).flat)


def _plot_time(axes: Axes, trace: Trace, rate_hz: float, title: str) -> None:
    scored = np.isfinite(trace.estimate - trace.truth)
    truth, estimate, sigma = (values[scored] for values in trace)
    peak = int(np.abs(truth - truth.mean()).argmax())
    start = max(min(peak - _SHOWN_ROWS // 2, len(truth) - _SHOWN_ROWS), 0)
    truth, estimate, sigma = (values[start : start + _SHOWN_ROWS] for values in (truth, estimate, sigma))
    seconds = np.arange(len(truth)) / rate_hz
    axes.fill_between(seconds, estimate - BAND_SIGMAS * sigma, estimate + BAND_SIGMAS * sigma, color="#f6d3b8", lw=0)
    _plot_both(axes, seconds, truth, estimate)
    axes.set(title=title, xlabel="seconds, around the largest peak")


def _plot_spectrum(axes: Axes, trace: Trace, rate_hz: float, unit: str) -> None:
    scored = np.isfinite(trace.estimate - trace.truth)
    frequencies, densities = spectrum(np.array([trace.truth[scored], trace.estimate[scored]]), rate_hz)
    _plot_both(axes, frequencies, *np.maximum(densities, max(float(densities.max()) * 1e-9, 1e-300)))
    axes.set(title=f"({unit or 'unit'})²/Hz", xlabel="Hz", yscale="log")
    axes.minorticks_off()
    axes.yaxis.set_major_formatter("{x:.0e}")


def _plot_both(axes: Axes, x: Floats, truth: Floats, estimate: Floats) -> None:
    axes.plot(x, truth, color="#1c2430")
    axes.plot(x, estimate, color="#c8500a", linestyle="--")


def _svg(figure: Figure) -> str:
    figure.savefig(file := io.StringIO(), format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    return re.sub(r"(?s)^.*?<svg ", f"<svg {SHEET_MARK.decode()} ", file.getvalue(), count=1)
