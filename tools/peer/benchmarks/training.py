"""Supervised tuning: speed, share of the machine's limit, memory and start-up."""

import argparse
import random
import sys
from itertools import cycle
from operator import truediv
from pathlib import Path

import sample_data
from support import Job, Json, write_jsonl

from benchmarks import limit, random_models
from benchmarks.process import Usage, call_apart, measure_peer, measure_trainer
from benchmarks.report import spread

LORA: Json = {"name": "lora", "r": 16, "lora_alpha": 32, "lora_dropout": 0.0}
# What each contestant changes in the job. Those with a `peer` run in PyTorch.
CONTESTANTS: dict[str, Json] = {
    "temper": {},
    "temper-fp32": {"bf16": False},
    "temper-recompute": {"enable_activation_checkpointing": True},
    "temper-qlora": {"quant_config": {"name": "bnb", "quantization_bit": 4}},
    "temper-int8": {"quant_config": "int8"},
    "temper-avx2": {"cpu_isa": "avx2"},
    "temper-avx2-int8": {"cpu_isa": "avx2", "quant_config": "int8"},
    "temper-dropout": {"peft_config": LORA | {"lora_dropout": 0.05}},
    "temper-ranks": {},
    "temper-ddp": {"dist_config": {"name": "ddp"}},
    "default": {"peer": "default"},
    "tuned": {"peer": "tuned"},
    # By default Transformers multiplies experts with grouped_mm.
    "tuned-eager-experts": {"peer": "tuned", "experts_implementation": "eager"},
    "fully-shard": {"peer": "tuned"},
}
SHARDED = {"temper-ranks", "temper-ddp", "fully-shard"}
DEFAULT_CONTESTANTS = ["temper", "default", "tuned"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--data", type=Path, help="read in file order; else seeded synthetic rows")
    add(
        "--random-model",
        choices=random_models.CONFIGS,
        help="take random weights of this shape, and only the tokenizer of --model",
    )
    add("--steps", type=int, default=4, help="the first only warms up")
    add("--rounds", type=int, default=1, help="how often the contestants take turns")
    add("--full", action="store_true", help="tune every weight instead of LoRA")
    add("--on-experts", action="store_true", help="put LoRA on the experts too")
    add("--micro-batch-size", type=int, default=8, help="rows")
    add("--global-batch-size", type=int, default=8, help="rows a step")
    add("--cutoff-len", type=int, default=2048, help="tokens a row")
    add("--row-tokens", type=int, help="take one row of this length a step instead")
    add("--ranks", type=int, default=2, help=f"for {', '.join(sorted(SHARDED))}")


def data_settings(folder: Path, arguments: argparse.Namespace) -> Json:
    file = folder / "rows.jsonl"
    if length := arguments.row_tokens:
        row = {"text": sample_data.text(random.Random(0), length)}
        return {
            "train_dataset": write_jsonl(file, [row]),
            "micro_batch_size": 1,
            "cutoff_len": length,
        }
    rows = sample_data.alpaca_like(arguments.steps * arguments.global_batch_size)
    return {
        "train_dataset": arguments.data or write_jsonl(file, rows),
        "micro_batch_size": arguments.micro_batch_size,
        "global_batch_size": arguments.global_batch_size,
        "cutoff_len": arguments.cutoff_len,
    }


def contend(
    name: str, job: Job, steps_file: Path, ranks: int
) -> tuple[Usage, list[Json]]:
    print(f"Running {name}...", file=sys.stderr)
    job = job.but(**CONTESTANTS[name])
    if name in SHARDED:
        threads = max(1, job.settings["threads"] // ranks)
        job = job.but(nproc_per_node=ranks, threads=threads)
    if peer := job.settings.get("peer"):
        job = job.but(steps_file=steps_file)
        usage = measure_peer(job, "peer_training", tuned=peer == "tuned")
    else:
        usage = measure_trainer(job, "train")
    return usage, job.metrics()


def precision(name: str, arguments: argparse.Namespace) -> str | None:
    """Names the bare loop that is a contestant's limit, if there is one."""
    changes = CONTESTANTS[name]
    if "cpu_isa" in changes or changes.get("quant_config") == "int8":
        return None
    return "bf16" if changes.get("bf16", arguments.bf16) else "fp32"


def run(job: Job, arguments: argparse.Namespace) -> Json:
    if arguments.steps < 2:
        raise SystemExit("--steps must be at least 2: the first is not timed.")
    if shape := arguments.random_model:
        folder = call_apart(
            random_models.write, shape, arguments.model, job.folder / shape
        )
        job = job.but(model=str(folder))
    stacks = ["gate_up_proj", "down_proj"] if arguments.on_experts else []
    job = job.but(
        peft_config=None if arguments.full else LORA | {"target_parameters": stacks},
        max_steps=arguments.steps,
        learning_rate=1e-4,
        shuffle=False,
        enable_activation_checkpointing=False,
        **data_settings(job.folder, arguments),
    )
    steps = job.steps()
    steps_file = write_jsonl(job.folder / "steps.jsonl", ({"rows": s} for s in steps))
    rank = None if arguments.full else LORA["r"]
    tokens = [sum(len(row["input_ids"]) for row in rows) for rows in steps[1:]]
    flops = call_apart(
        limit.step_flops,
        job.settings["model"],
        steps[1:],
        rank,
        rank if arguments.on_experts else None,
    )

    # The limit is the best rate seen between contestants.
    rates = [limit.fma_rates(arguments.threads)]
    if arguments.bf16 and "bf16" not in rates[0]:
        raise SystemExit("This CPU has no bf16 products. Leave out --bf16.")
    runs: dict[str, list[tuple[Usage, list[Json]]]] = {n: [] for n in arguments.run}
    for name in arguments.run * arguments.rounds:
        runs[name].append(contend(name, job, steps_file, arguments.ranks))
        rates.append(limit.fma_rates(arguments.threads))
    peak = {kind: max(rate[kind] for rate in rates) for kind in rates[0]}

    def figures(name: str) -> Json:
        usage, metrics = runs[name][-1]
        times = [step["iteration-time"] for _, run in runs[name] for step in run[1:]]
        result: Json = {"tokens/s": spread(map(truediv, cycle(tokens), times))}
        if kind := precision(name, arguments):
            work = (100 * step / peak[kind] for step in cycle(flops))
            result["% of limit"] = spread(map(truediv, work, times))
        return result | {
            "peak MiB": usage.peak_mib,
            "s to step 1": usage.seconds_to_metrics - metrics[0]["iteration-time"],
            "last loss": metrics[-1]["lm loss"],
        }

    [plan] = job.results("plan", format="json")
    return {
        "planned peak MiB": plan["needed_bytes"] / 2**20,
        "tokens a step": spread(tokens),
        "MFLOP a token": sum(flops) / sum(tokens) / 1e6,
        **{
            f"{kind} loop, GFLOP/s": spread(rate[kind] / 1e9 for rate in rates)
            for kind in peak
        },
        "contestants": {name: figures(name) for name in runs},
    }
