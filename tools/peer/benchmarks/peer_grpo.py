"""TRL's GRPOTrainer, which samples with Transformers."""

import json
import re
import time
from pathlib import Path
from typing import Any

import reference
import torch
from datasets import Dataset
from peft import LoraConfig
from support import Json, read_jsonl, write_jsonl
from transformers import AutoTokenizer
from trl import GRPOConfig, GRPOTrainer

from benchmarks.process import peer_settings


def last_number(completions: list[list[Json]], n: list[str], **_: Any) -> list[float]:
    found = (re.findall(r"\d+", turn["content"])[-1:] for [turn] in completions)
    return [float(last == [wanted]) for last, wanted in zip(found, n, strict=True)]


def main() -> None:
    settings = peer_settings()
    dtype = torch.bfloat16 if settings["bf16"] else torch.float32
    model = reference.load_model(settings["model"], dtype=dtype)
    tokenizer = AutoTokenizer.from_pretrained(settings["model"])
    answers = settings["global_batch_size"] * settings["num_generations"]
    shared = ("num_generations", "max_completion_length", "max_steps", "learning_rate")
    config = GRPOConfig(
        output_dir=settings["output_dir"],
        use_cpu=True,
        bf16=settings["bf16"],
        activation_checkpointing=not settings["tuned"],
        per_device_train_batch_size=settings["micro_batch_size"],
        gradient_accumulation_steps=answers // settings["micro_batch_size"],
        shuffle_dataset=False,
        lr_scheduler_type="constant",
        logging_steps=1,
        save_strategy="no",
        **{key: settings[key] for key in shared},
    )
    lora = settings["peft_config"]
    start = time.monotonic()
    trainer = GRPOTrainer(
        model,
        reward_funcs=last_number,
        args=config,
        train_dataset=Dataset.from_list(read_jsonl(Path(settings["train_dataset"]))),
        processing_class=tokenizer,
        peft_config=LoraConfig(
            r=lora["r"], lora_alpha=lora["lora_alpha"], target_modules="all-linear"
        ),
    )
    trainer.train()
    print(json.dumps({"seconds": time.monotonic() - start}))
    steps = (
        {
            "completion-length": entry["completions/mean_length"],
            "zero-std-groups": entry["frac_reward_zero_std"],
        }
        for entry in trainer.state.log_history
        if "loss" in entry
    )
    write_jsonl(Path(settings["output_dir"], "metrics.jsonl"), steps)


if __name__ == "__main__":
    main()
