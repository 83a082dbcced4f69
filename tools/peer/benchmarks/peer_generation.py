"""Transformers' sampling of a batch of answers."""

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
    prompts = tokenizer(settings["texts"], return_tensors="pt")
    start = time.monotonic()
    with torch.inference_mode():
        ids = model.generate(
            **prompts,
            do_sample=True,
            top_k=0,
            max_new_tokens=settings["max_new_tokens"],
            eos_token_id=None,
        )
    tokens = ids[:, prompts["input_ids"].shape[1] :].numel()
    print(json.dumps({"tokens": tokens, "seconds": time.monotonic() - start}))


if __name__ == "__main__":
    main()
