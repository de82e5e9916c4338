"""A bundle's report.html."""

from html import escape

from vsensor.core.card import Card
from vsensor.core.scores import SCORE_HEADINGS, score_rows


def render(card: Card) -> str:
    def row(cells: list[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>\n"

    return (
        f'<!doctype html>\n<html lang="en"><meta charset="utf-8"><title>{card.kind} model</title>\n'
        "<style>body{font:16px system-ui;margin:2em}td,th{padding:.2em .8em;text-align:left}</style>\n"
        f"<h1>{card.kind} model at {card.rate_hz:g} Hz</h1>\n"
        "<p>Each channel estimated from the others, on blocks of time that the fit did not see.</p>\n<table>\n"
        + row(SCORE_HEADINGS, "th")
        + "".join(row(cells, "td") for cells in score_rows(card, card.scores))
        + "</table></html>\n"
    )
