"""Reading, rendering and tokenising a large chat file."""

import argparse
import sys

import sample_data
from support import Job, Json, write_jsonl

from benchmarks.process import measure_peer, measure_trainer

CONTESTANTS = DEFAULT_CONTESTANTS = ["temper", "transformers"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--rows", type=int, nargs="+", default=[1_000_000], help="the file's sizes"
    )


def contend(name: str, job: Job, rows: int) -> Json:
    print(f"Running {name} on {rows:,} rows...", file=sys.stderr)
    if name == "temper":
        # Every row is checked and tokenised before the first batch is printed.
        usage = measure_trainer(job.but(max_steps=1), "batches")
        seconds = usage.seconds
    else:
        usage = measure_peer(job.but(), "peer_tokenizing")
        # Ours is the whole process; theirs leaves out importing and loading.
        seconds = usage.results[0]["seconds"]
    return {"rows/s": rows / seconds, "seconds": seconds, "peak MiB": usage.peak_mib}


def run(job: Job, arguments: argparse.Namespace) -> Json:
    file = job.folder / "rows.jsonl"
    job = job.but(train_dataset=write_jsonl(file, sample_data.conversations(1)))
    # Fetches the tokenizer.
    job.run("batches")
    contestants = {}
    for rows in arguments.rows:
        write_jsonl(file, sample_data.conversations(rows, max_words=40))
        for name in arguments.run:
            contestants[f"{name} {rows:,}"] = contend(name, job, rows)
    return {"contestants": contestants}
