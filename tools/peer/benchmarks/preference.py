"""DPO with LoRA beside TRL's trainer: time, memory and the margins reached."""

import argparse
import statistics
import sys
from pathlib import Path

import sample_data
from support import Job, Json, write_jsonl

from benchmarks.process import measure_peer, measure_trainer
from benchmarks.training import LORA

# TRL recomputes by default. The tuned one keeps its activations, and computes
# the reference once.
CONTESTANTS = ["temper", "temper-recompute", "trl", "trl-tuned"]
DEFAULT_CONTESTANTS = ["temper", "trl"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--data", type=Path, help="pairs, read in file order; else synthetic ones")
    add("--epochs", type=int, default=3, help="rewards are those of the last")
    add("--learning-rate", type=float, default=1e-4, help="constant")


def contend(name: str, job: Job, pairs_file: Path) -> Json:
    print(f"Running {name}...", file=sys.stderr)
    if name.startswith("temper"):
        job = job.but(enable_activation_checkpointing=name == "temper-recompute")
        usage = measure_trainer(job, "dpo")
        seconds = usage.seconds
    else:
        tuned = name == "trl-tuned"
        job = job.but(pairs_file=pairs_file, tuned=tuned)
        usage = measure_peer(job, "peer_preference", tuned)
        # Ours is the whole process; theirs leaves out importing and loading.
        seconds = usage.results[-1]["seconds"]
    steps = job.metrics()
    last_epoch = steps[-len(steps) // job.settings["num_train_epochs"] :]
    return {
        "steps/s": len(steps) / seconds,
        "process s": usage.seconds,
        "peak MiB": usage.peak_mib,
    } | {
        key: statistics.mean(step[key] for step in last_epoch)
        for key in ("rewards/accuracies", "rewards/margins")
    }


def run(job: Job, arguments: argparse.Namespace) -> Json:
    synthetic = sample_data.pairs(10, max_words=200)
    job = job.but(
        train_dataset=arguments.data or write_jsonl(job.folder / "in.jsonl", synthetic),
        peft_config=LORA,
        num_train_epochs=arguments.epochs,
        learning_rate=arguments.learning_rate,
        micro_batch_size=1,
        shuffle=False,
    )
    sides = job.rows()
    pairs_file = write_jsonl(job.folder / "sides.jsonl", sides)
    # Everybody starts from one untrained adapter, so that the margins compare.
    job.run("dpo", learning_rate=0, max_steps=1)
    job = job.but(peft_config={"name": "lora", "adapter_name_or_path": job.output})
    return {
        "pairs": len(sides) // 2,
        "tokens an epoch": sum(len(side["input_ids"]) for side in sides),
        "contestants": {name: contend(name, job, pairs_file) for name in arguments.run},
    }
