"""A benchmark's figures as a table.

A report maps "contestants" to each one's figures by name, and anything else to a
fact about the job. A figure is a number, or the `spread` of several.
"""

import os
import re
import statistics
from collections.abc import Iterable
from pathlib import Path

from support import Json

Figure = float | dict[str, float]


def spread(samples: Iterable[float]) -> dict[str, float]:
    values = list(samples)
    return {"median": statistics.median(values), "min": min(values), "max": max(values)}


def describe_machine() -> str:
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{name[1] if name else 'unknown CPU'}, {os.process_cpu_count()} cores"


def middle(figure: Figure) -> float:
    return figure["median"] if isinstance(figure, dict) else figure


def show(figure: Figure | str) -> str:
    if isinstance(figure, str):
        return figure
    if isinstance(figure, dict):
        return "{} ({} to {})".format(*map(show, figure.values()))
    return f"{figure:,.0f}" if abs(figure) >= 1000 else f"{figure:.4g}"


def print_table(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    print()
    for row in rows:
        print("   ".join(map(str.ljust, row, widths)).rstrip())


def print_report(report: Json) -> None:
    for name, fact in report.items():
        if name != "contestants":
            print(f"{name}: {show(fact)}")
    contestants: dict[str, dict[str, Figure]] = report["contestants"]
    (first_name, first), *others = contestants.items()
    names = list({name: None for its in contestants.values() for name in its})

    def ratio(other: dict[str, Figure], name: str) -> str:
        divisor = middle(other.get(name, 0))
        return (
            f"{middle(first[name]) / divisor:.3g}" if divisor and name in first else "-"
        )

    print_table(
        [["", *names]]
        + [
            [who, *(show(figures.get(name, "-")) for name in names)]
            for who, figures in contestants.items()
        ]
        + [
            [f"{first_name} / {who}", *(ratio(other, name) for name in names)]
            for who, other in others
        ]
    )
