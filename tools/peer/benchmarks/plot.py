"""A benchmark's speed and memory as bars, readable on light and dark pages."""

from html import escape

from support import Json

from benchmarks.report import middle, show

PANEL_WIDTH, BAR_WIDTH, ROW_HEIGHT, LABEL_WIDTH = 360, 190, 28, 110
NAMES = {
    "temper": "Temper",
    "temper-int8": "Temper, int8",
    "temper-fp32": "Temper, fp32",
    "temper-dropout": "Temper, dropout",
    "default": "default HF",
    "tuned": "tuned HF",
}
TITLES = {"tokens/s": "Tokens a second", "peak MiB": "Peak memory, MiB"}


def panel(title: str, values: dict[str, float], left: int) -> str:
    parts = [f'<text x="{left}" y="18" font-weight="bold">{title}</text>']
    for row, (who, value) in enumerate(values.items()):
        top, start = 30 + row * ROW_HEIGHT, left + LABEL_WIDTH
        width = round(BAR_WIDTH * value / max(values.values()))
        colour = "#d9730d" if who.startswith("temper") else "#8b949e"
        parts += [
            f'<text x="{left}" y="{top + 15}">{escape(NAMES.get(who, who))}</text>',
            f'<rect x="{start}" y="{top}" width="{width}" height="20" fill="{colour}"/>',
            f'<text x="{start + width + 6}" y="{top + 15}">{show(round(value))}</text>',
        ]
    return "\n".join(parts)


def bar_charts(report: Json) -> str:
    """Draws those of the figures in TITLES that the first contestant has."""
    contestants = report["contestants"]
    figures = [name for name in TITLES if name in next(iter(contestants.values()))]
    panels = [
        panel(
            TITLES[name],
            {who: middle(its[name]) for who, its in contestants.items() if name in its},
            place * PANEL_WIDTH,
        )
        for place, name in enumerate(figures)
    ]
    width, height = len(panels) * PANEL_WIDTH, 34 + len(contestants) * ROW_HEIGHT
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
        ' font-family="sans-serif" font-size="13" fill="#768390">'
    )
    return "\n".join([head, *panels, "</svg>\n"])
