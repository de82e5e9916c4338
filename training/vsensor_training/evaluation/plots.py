"""Truth beside estimate, as inline SVG."""

from collections.abc import Callable, Sequence
from html import escape

import numpy as np

from vsensor.analysis.spectra import spectrum
from vsensor.engine.results import BAND_SIGMAS, Floats

_WIDTH, _HEIGHT, _LEFT, _TOP, _BOTTOM = 520, 210, 62, 22, 36
_SHOWN_ROWS = 240
STYLE = """svg { font-size: 11px; fill: #505a66 } polyline { fill: none; stroke-width: 1.3 } .grid { stroke: #e4e8ec }
.band { fill: #f6d3b8 } .truth { stroke: #1c2430 } .estimate { stroke: #c8500a; stroke-dasharray: 4 2 }"""
SHEET_HEAD = '<svg xmlns="http://www.w3.org/2000/svg" class="vsensor" font-family="sans-serif" '


def sheet(plots: Sequence[str], caption: str) -> str:
    """A file of plots, two to a row."""
    width, height = 2 * _WIDTH, -(-len(plots) // 2) * (_HEIGHT + _TOP) + _BOTTOM
    placed = (
        f'<svg x="{at % 2 * _WIDTH}" y="{at // 2 * (_HEIGHT + _TOP) + _BOTTOM}" width="{_WIDTH}" height="{_HEIGHT}">'
        f"{plot}</svg>\n"
        for at, plot in enumerate(plots)
    )
    return (
        f'{SHEET_HEAD}viewBox="0 0 {width} {height}"><style>{STYLE}</style>\n'
        f'<rect width="{width}" height="{height}" fill="white"/>'
        f'<text x="{_LEFT}" y="18" font-size="13">{escape(caption)}</text>\n{"".join(placed)}</svg>\n'
    )


def time_plot(truth: Floats, estimate: Floats, sigma: Floats, rate_hz: float, unit: str) -> str:
    """The rows around the largest swing, with the band."""
    scored = np.isfinite(estimate - truth)
    truth, estimate, sigma = (values[scored] for values in (truth, estimate, sigma))
    start = max(min(int(np.abs(truth - truth.mean()).argmax()) - _SHOWN_ROWS // 2, len(truth) - _SHOWN_ROWS), 0)
    truth, estimate, sigma = (values[start : start + _SHOWN_ROWS] for values in (truth, estimate, sigma))
    band = (estimate - BAND_SIGMAS * sigma, estimate + BAND_SIGMAS * sigma)
    return _plot(
        np.arange(len(truth)) / rate_hz,
        truth,
        estimate,
        band,
        "seconds, around the largest swing",
        unit,
        lambda value: f"{float(f'{value:.3g}'):g}",
    )


def spectrum_plot(truth: Floats, estimate: Floats, rate_hz: float, unit: str) -> str:
    scored = np.isfinite(estimate - truth)
    both = np.array([truth[scored], estimate[scored]])
    frequencies, densities = spectrum(both, rate_hz)
    truth, estimate = np.log10(np.maximum(densities, max(densities.max() * 1e-9, 1e-300)))
    return _plot(frequencies, truth, estimate, None, "Hz", f"({unit or 'unit'})²/Hz", lambda power: f"{10**power:.0e}")


def _plot(
    x: Floats,
    truth: Floats,
    estimate: Floats,
    band: tuple[Floats, Floats] | None,
    across: str,
    up: str,
    tick: Callable[[float], str],
) -> str:
    everything = np.concatenate([truth, estimate, *(band or ())])
    low, high, right, floor = everything.min(), everything.max(), _WIDTH - 20, _HEIGHT - _BOTTOM

    def place_x(values: Floats) -> Floats:
        return np.interp(values, [x[0], x[-1]], [_LEFT, right])

    def place_y(values: Floats) -> Floats:
        return np.interp(values, [low, high], [floor, _TOP])

    def points(xs: Floats, ys: Floats) -> str:
        return " ".join(f"{a:.1f},{b:.1f}" for a, b in zip(place_x(xs), place_y(ys), strict=True))

    parts = []
    for value, at in zip(ticks := np.linspace(low, high, 4), place_y(ticks), strict=True):
        parts.append(f'<path class="grid" d="M{_LEFT} {at:.0f}H{right}"/>')
        parts.append(f'<text x="{_LEFT - 6}" y="{at + 4:.0f}" text-anchor="end">{tick(value)}</text>')
    for value, at in zip(ticks := np.linspace(x[0], x[-1], 5), place_x(ticks), strict=True):
        parts.append(f'<text x="{at:.0f}" y="{floor + 16}" text-anchor="middle">{value:.4g}</text>')
    parts.append(f'<text x="{(_LEFT + right) // 2}" y="{_HEIGHT - 3}" text-anchor="middle">{across}</text>')
    parts.append(f'<text x="{_LEFT}" y="12">{escape(up)}</text>')
    if band:
        parts.append(f'<polygon class="band" points="{points(x, band[0])} {points(x[::-1], band[1][::-1])}"/>')
    parts += [
        f'<polyline class="{name}" points="{points(x, y)}"/>' for name, y in (("truth", truth), ("estimate", estimate))
    ]
    return f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}"><title>Truth and estimate</title>{"".join(parts)}</svg>'
