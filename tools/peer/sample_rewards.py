"""Reward functions in TRL's form, which say nothing about an answer's quality."""

import json
from typing import Any


def by_tokens(completion_ids: list[list[int]], **_: Any) -> list[float]:
    return [sum(ids) % 5 / 4 for ids in completion_ids]


def sometimes(completion_ids: list[list[int]], **_: Any) -> list[float | None]:
    return [None if ids[0] % 3 == 0 else len(ids) / 8 for ids in completion_ids]


def flat_for_some(
    completion_ids: list[list[int]], flat: list[bool], **_: Any
) -> list[float]:
    rewards = by_tokens(completion_ids)
    return [1.0 if same else r for r, same in zip(rewards, flat, strict=True)]


def recorded(completion_ids: list[list[int]], log: list[str], **_: Any) -> list[None]:
    """Gives no reward, and appends each answer to the file that its row names."""
    for ids, path in zip(completion_ids, log, strict=True):
        with open(path, "a", encoding="utf-8") as file:
            print(json.dumps({"ids": ids}), file=file)
    return [None] * len(log)
