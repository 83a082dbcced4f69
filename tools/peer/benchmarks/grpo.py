"""GRPO with LoRA beside TRL's trainer: completions a second, and memory."""

import argparse
import statistics
import sys

import sample_tasks
from support import Job, Json, write_jsonl

from benchmarks.process import measure_peer, measure_trainer

# TRL recomputes by default. The tuned one keeps its activations.
CONTESTANTS = ["temper", "trl", "trl-tuned"]
DEFAULT_CONTESTANTS = ["temper", "trl"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--steps", type=int, default=3, help="of 4 prompts with 8 answers each")
    add("--new-tokens", type=int, default=64, help="in each answer, at most")


def contend(name: str, job: Job) -> Json:
    print(f"Running {name}...", file=sys.stderr)
    if name == "temper":
        job = job.but()
        usage = measure_trainer(job, "grpo")
        seconds = usage.seconds
    else:
        tuned = name == "trl-tuned"
        job = job.but(tuned=tuned)
        usage = measure_peer(job, "peer_grpo", tuned)
        # Ours is the whole process; theirs leaves out importing and loading.
        seconds = usage.results[-1]["seconds"]
    steps = job.metrics()
    answers = job.settings["global_batch_size"] * job.settings["num_generations"]
    return {
        "completions/s": len(steps) * answers / seconds,
        "peak MiB": usage.peak_mib,
    } | {
        key: statistics.mean(step[key] for step in steps)
        for key in ("completion-length", "zero-std-groups")
    }


def run(job: Job, arguments: argparse.Namespace) -> Json:
    rows = (
        {
            "prompt": [{"role": "user", "content": row["instruction"]}],
            "n": row["output"],
        }
        for row in sample_tasks.sums(4 * arguments.steps)
    )
    job = job.but(
        train_dataset=write_jsonl(job.folder / "rows.jsonl", rows),
        rewards=[{"name": "number", "column": "n"}],
        peft_config={"name": "lora", "r": 16, "lora_alpha": 32},
        global_batch_size=4,
        num_generations=8,
        micro_batch_size=8,
        max_completion_length=arguments.new_tokens,
        max_steps=arguments.steps,
        learning_rate=1e-5,
        shuffle=False,
    )
    # Fetches the model and brings it into the page cache.
    job.run("generate", prompt="a", max_new_tokens=1)
    return {"contestants": {name: contend(name, job) for name in arguments.run}}
