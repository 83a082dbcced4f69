"""Greedy generation for one prompt: tokens a second after the first."""

import argparse
import shutil
from pathlib import Path

from support import Job, Json

from benchmarks.process import measure, measure_peer, measure_trainer
from benchmarks.report import spread

PROMPT = "Here is a very long story about a lighthouse keeper. Chapter one. It was"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--new-tokens", type=int, default=128, help="at most")
    parser.add_argument("--repeats", type=int, default=3, help="runs a contestant")
    parser.add_argument("--gguf", type=Path, help="the model at 16 bits, for llama.cpp")


def temper(job: Job, arguments: argparse.Namespace) -> Json:
    rates = []
    for _ in range(arguments.repeats):
        # The difference between the two runs leaves out loading and the prompt.
        short = measure_trainer(job.but(max_new_tokens=1), "generate")
        long = measure_trainer(job, "generate")
        tokens = len(long.results[0]["generated_tokens"])
        rates.append((tokens - 1) / (long.seconds - short.seconds))
    return {"tokens/s": spread(rates), "tokens": tokens, "peak MiB": long.peak_mib}


def transformers(job: Job, arguments: argparse.Namespace) -> Json:
    job = job.but(repeats=arguments.repeats)
    usage = measure_peer(job, "peer_generation", tuned=True)
    return {
        "tokens/s": spread((r["tokens"] - 1) / r["seconds"] for r in usage.results),
        "tokens": usage.results[0]["tokens"],
        "peak MiB": usage.peak_mib,
    }


def llama_cpp(job: Job, arguments: argparse.Namespace) -> Json:
    if not (arguments.gguf and shutil.which("llama-bench")):
        raise SystemExit("llama.cpp needs --gguf, and llama-bench on the PATH.")
    options = {
        "--model": arguments.gguf,
        "--threads": arguments.threads,
        "--n-prompt": 0,
        "--n-gen": arguments.new_tokens,
        "--repetitions": arguments.repeats,
        "--output": "jsonl",
    }
    words = [str(word) for option in options.items() for word in option]
    usage = measure(job, ["llama-bench", *words], {})
    return {
        "tokens/s": spread(usage.results[0]["samples_ts"]),
        "tokens": arguments.new_tokens,
        "peak MiB": usage.peak_mib,
    }


CONTESTANTS = {"temper": temper, "transformers": transformers, "llama.cpp": llama_cpp}
DEFAULT_CONTESTANTS = ["temper", "transformers"]


def run(job: Job, arguments: argparse.Namespace) -> Json:
    job = job.but(prompt=PROMPT, max_new_tokens=arguments.new_tokens)
    # Fetches the model and brings it into the page cache.
    job.run("generate", max_new_tokens=1)
    results = {name: CONTESTANTS[name](job, arguments) for name in arguments.run}
    return {"contestants": results}
