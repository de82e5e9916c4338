"""report.html: one file that opens offline."""

from collections.abc import Mapping
from html import escape

from vsensor.models.card import Card
from vsensor_training.evaluation import tables
from vsensor_training.evaluation.plots import Trace, channel_plots
from vsensor_training.evaluation.scores import WOHLER_EXPONENT, ChannelEvaluation

HEAD = '<!doctype html>\n<html lang="en"><meta charset="utf-8"><meta name="generator" content="vsensor">\n'
_STYLE = """<meta name="viewport" content="width=device-width, initial-scale=1"><style>
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2430; max-width: 1080px; margin: 2em auto; padding: 0 1em }
.table { overflow-x: auto } table { border-collapse: collapse; font-variant-numeric: tabular-nums }
td, th { padding: .25em .8em; text-align: left; border-bottom: 1px solid #dde2e8 }
h3 { margin: 1.2em 0 .2em } svg { width: 100%; height: auto }
"""


def render(card: Card, evaluations: Mapping[str, ChannelEvaluation], basis: str) -> str:
    """`basis` says which rows were scored."""
    scores = {name: evaluation.score for name, evaluation in evaluations.items()}
    band = ""
    if card.band_hz:
        band = "<p><b>This model estimates only {:g} to {:g} Hz.</b> Errors and plots are of that band.".format(
            *card.band_hz
        )
    plots = [
        f"<h3>{escape(channel.name)}</h3>" + channel_plots(Trace(truth, estimate, sigma), card.rate_hz, channel.unit)
        for channel, (score, truth, estimate, sigma) in zip(card.channels, evaluations.values(), strict=True)
        if score.nrmse is not None
    ]
    return f"""{HEAD}<title>Virtual sensors: {card.kind} {escape(card.version)}</title>{_STYLE}</style>
<h1>Which sensors are covered</h1>
<p>The {card.kind} model {escape(card.version)}, at {card.rate_hz:g} Hz. {escape(basis)}{band}
{_table(tables.cover(scores))}
<h2>Accuracy</h2>
<p>NRMSE is the RMS error over the truth's standard deviation. "Linear" is a plain ridge filter on the same data.
A regression under-reads what it cannot explain, so the estimate's RMS and its rainflow fatigue damage (S-N slope
{WOHLER_EXPONENT}) are given as ratios to the truth's: below 1, the estimate makes the structure look safer than it is.
{_table(tables.accuracy(card, scores))}
<h2>Truth and estimate</h2>
<p>The truth is solid, the estimate dashed, and its 95% band shaded.
{"".join(plots)}
</html>
"""


def _table(table: tables.Table) -> str:
    def row(cells: list[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>\n"

    body = "".join(row(cells, "td") for cells in table.rows)
    return f'<div class="table"><table>{row(table.headings, "th")}{body}</table></div>'
