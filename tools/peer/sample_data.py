"""Seeded rows of made-up English, for checks and benchmarks."""

import json
import random
from collections.abc import Iterator
from pathlib import Path

from support import Json, read_jsonl

WORDS = """the of and to in is that it for on with as was by at from this or have an
they which one you had not but what all were when we there can your said each she
how their if will up other about out many then them these so some her would make
like into time has look two more write see number way could people than first water
been call who now find long down day did get come made may part river stone garden
light winter market bridge letter music table window forest engine island""".split()


def text(rng: random.Random, words: int) -> str:
    return " ".join(rng.choices(WORDS, k=words)).capitalize() + "."


def turn(rng: random.Random, role: str, words: int) -> Json:
    return {"role": role, "content": text(rng, words)}


def conversations(count: int, max_words: int = 10) -> Iterator[Json]:
    """Yields short chats of unequal lengths; every third has two exchanges."""
    rng = random.Random(0)
    for index in range(count):
        roles = ["user", "assistant"] * (2 if index % 3 == 2 else 1)
        yield {"messages": [turn(rng, r, rng.randint(1, max_words)) for r in roles]}


def alpaca_like(count: int) -> Iterator[Json]:
    """Yields brief questions whose answers run from a word to 450 words."""
    rng = random.Random(0)
    for _ in range(count):
        answer_words = min(450, 1 + int(rng.expovariate(1 / 150)))
        question = turn(rng, "user", rng.randint(6, 30))
        yield {"messages": [question, turn(rng, "assistant", answer_words)]}


def pairs(count: int, max_words: int = 10) -> Iterator[Json]:
    """Yields preference pairs; either side may be the longer."""
    rng = random.Random(0)
    roles = {"prompt": "user", "chosen": "assistant", "rejected": "assistant"}
    for _ in range(count):
        yield {
            key: [turn(rng, role, rng.randint(1, max_words))]
            for key, role in roles.items()
        }


def first_rows(path: Path, count: int) -> list[Json]:
    """Returns the start of a user's JSON or JSONL file."""
    if path.suffix == ".jsonl":
        return read_jsonl(path)[:count]
    rows: list[Json] = json.loads(path.read_text(encoding="utf-8"))
    return rows[:count]
