"""Transformers' batched chat templating, keeping the ids compactly."""

import array
import itertools
import json
import time
from pathlib import Path

from transformers import AutoTokenizer

from benchmarks.process import peer_settings


def main() -> None:
    settings = peer_settings()
    tokenizer = AutoTokenizer.from_pretrained(settings["model"])
    start = time.monotonic()
    tokens = array.array("i")
    with Path(settings["train_dataset"]).open(encoding="utf-8") as file:
        for lines in itertools.batched(file, 1000, strict=False):
            chats = [json.loads(line)["messages"] for line in lines]
            for ids in tokenizer.apply_chat_template(chats)["input_ids"]:
                tokens.extend(ids)
    print(json.dumps({"tokens": len(tokens), "seconds": time.monotonic() - start}))


if __name__ == "__main__":
    main()
