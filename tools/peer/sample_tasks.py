"""Seeded, model-written tasks whose answers a scorer can check.

Run it from the repository root to write them into examples/data.
"""

import csv
import itertools
import json
import random
from collections.abc import Iterator
from pathlib import Path

from support import Json

COMPLAINTS = {
    "billing": [
        "I was charged twice for order {}",
        "the invoice for order {} shows the wrong amount",
        "my card was billed for order {} after I cancelled",
        "there is a fee on order {} that nobody explained",
    ],
    "shipping": [
        "order {} still has not arrived",
        "the tracking page for order {} has not moved in a week",
        "order {} was delivered to the wrong address",
        "the courier lost order {}",
    ],
    "returns": [
        "I want to send back order {}",
        "the jacket in order {} does not fit, and I would like to exchange it",
        "how do I get a return label for order {}",
        "the lamp in order {} came broken, so please take it back",
    ],
}
OPENINGS = ["Hello,", "Hi team,", "Good morning,", "Sorry to bother you, but", "Hey,"]
CLOSINGS = {
    True: ["Please fix this today!", "This is urgent.", "I need an answer right now."],
    False: ["No rush.", "Thanks.", "Whenever you have time is fine."],
}


def tickets(count: int) -> Iterator[Json]:
    """Yields support tickets, each with the JSON that files it."""
    rng = random.Random(0)
    for order in rng.sample(range(1000, 100000), count):
        team, urgent = rng.choice(list(COMPLAINTS)), rng.random() < 0.4
        complaint = rng.choice(COMPLAINTS[team]).format(order)
        text = f"{rng.choice(OPENINGS)} {complaint}. {rng.choice(CLOSINGS[urgent])}"
        filed = {"team": team, "order": order, "urgent": urgent}
        yield {"instruction": text, "output": json.dumps(filed)}


def sums(count: int) -> Iterator[Json]:
    """Yields questions about the sum of two numbers, each pair at most once."""
    pairs = list(itertools.product(range(10, 60), repeat=2))
    for a, b in random.Random(0).sample(pairs, count):
        yield {"instruction": f"What is {a} plus {b}?", "output": str(a + b)}


def write_csv(path: Path, rows: list[Json]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


if __name__ == "__main__":
    write_csv(Path("examples/data/tickets.csv"), list(tickets(200)))
    write_csv(Path("examples/data/sums.csv"), list(sums(300)))
