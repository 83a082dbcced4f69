"""Turns a reward function that was written for TRL into a `command` scorer.

    rewards:
      - name: command
        command: [python3, examples/trl_reward.py, "my_rewards:is_polite"]

The argument is `module:function`. The module is sought in the current folder,
and then among the installed packages, as in `trl.rewards:think_format_reward`.
"""

import contextlib
import json
import os
import pkgutil
import sys
from typing import Any


def arguments_of(request: dict[str, Any]) -> dict[str, list[Any]]:
    """Returns what TRL passes to a reward function, for a batch of one answer."""
    prompt, answer = request["prompt"], request["answer"]
    if isinstance(prompt, list):
        answer = [{"role": "assistant", "content": answer}]
    return {column: [cell] for column, cell in request["row"].items()} | {
        "prompts": [prompt],
        "completions": [answer],
        "completion_ids": [request["answer_tokens"]],
    }


def main() -> None:
    replies = sys.stdout
    sys.path.insert(0, os.getcwd())
    # Standard output is for the scores alone.
    with contextlib.redirect_stdout(sys.stderr):
        reward = pkgutil.resolve_name(sys.argv[1])
        for line in sys.stdin:
            [score] = reward(**arguments_of(json.loads(line)))
            print("null" if score is None else float(score), file=replies, flush=True)


if __name__ == "__main__":
    main()
