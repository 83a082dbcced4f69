"""Greedy generation for one prompt: tokens a second after the first."""

import argparse

from support import Job, Json

from benchmarks.process import measure_peer, measure_trainer
from benchmarks.report import spread

CONTESTANTS = DEFAULT_CONTESTANTS = ["temper", "transformers"]
PROMPT = "Here is a very long story about a lighthouse keeper. Chapter one. It was"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--new-tokens", type=int, default=128, help="at most")
    parser.add_argument("--repeats", type=int, default=3, help="runs a contestant")


def temper(job: Job, repeats: int) -> Json:
    rates = []
    for _ in range(repeats):
        # The difference between the two runs leaves out loading and the prompt.
        short = measure_trainer(job.but(max_new_tokens=1), "generate")
        long = measure_trainer(job, "generate")
        tokens = len(long.results[0]["generated_tokens"])
        rates.append((tokens - 1) / (long.seconds - short.seconds))
    return {"tokens/s": spread(rates), "tokens": tokens, "peak MiB": long.peak_mib}


def transformers(job: Job, repeats: int) -> Json:
    usage = measure_peer(job.but(repeats=repeats), "peer_generation", tuned=True)
    return {
        "tokens/s": spread((r["tokens"] - 1) / r["seconds"] for r in usage.results),
        "tokens": usage.results[0]["tokens"],
        "peak MiB": usage.peak_mib,
    }


def run(job: Job, arguments: argparse.Namespace) -> Json:
    job = job.but(prompt=PROMPT, max_new_tokens=arguments.new_tokens)
    # Fetches the model and brings it into the page cache.
    job.run("generate", max_new_tokens=1)
    contestants = {"temper": temper, "transformers": transformers}
    return {
        "contestants": {
            name: contestants[name](job, arguments.repeats) for name in arguments.run
        }
    }
