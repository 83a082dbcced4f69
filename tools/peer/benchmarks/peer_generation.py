"""Transformers' greedy generation, timed without its first token."""

import json
import time

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.process import peer_settings


def main() -> None:
    settings = peer_settings()
    dtype = torch.bfloat16 if settings["bf16"] else torch.float32
    model = AutoModelForCausalLM.from_pretrained(settings["model"], dtype=dtype)
    tokenizer = AutoTokenizer.from_pretrained(settings["model"])
    prompt = tokenizer(settings["prompt"], return_tensors="pt")

    def generate(limit: int) -> tuple[int, float]:
        start = time.monotonic()
        with torch.inference_mode():
            ids = model.generate(**prompt, do_sample=False, max_new_tokens=limit)
        return ids.shape[1] - prompt["input_ids"].shape[1], time.monotonic() - start

    generate(2)
    for _ in range(settings["repeats"]):
        _, first = generate(1)
        tokens, seconds = generate(settings["max_new_tokens"])
        print(json.dumps({"tokens": tokens, "seconds": seconds - first}))


if __name__ == "__main__":
    main()
