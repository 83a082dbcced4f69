"""Reading a large speech manifest and cutting it into buckets and batches."""

import argparse
import random
import sys
from collections.abc import Iterator

import sample_data
from support import Job, Json, write_jsonl

from benchmarks.process import measure_peer, measure_trainer

CONTESTANTS = DEFAULT_CONTESTANTS = ["temper", "lhotse"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rows", type=int, default=1_000_000, help="lines")


def lines(count: int) -> Iterator[Json]:
    draw = random.Random(0)
    texts = [sample_data.text(draw, 4 + i % 30) for i in range(1000)]
    for number in range(count):
        yield {
            "audio_filepath": f"audio/{number // 1000:04d}/clip-{number:07d}.flac",
            "duration": round(min(30, 0.3 + draw.lognormvariate(1.6, 0.7)), 3),
            "text": texts[number % len(texts)],
        }


def run(job: Job, arguments: argparse.Namespace) -> Json:
    manifest = write_jsonl(job.folder / "manifest.json", lines(arguments.rows))
    keys = {
        "manifest_filepath": manifest,
        "use_bucketing": True,
        "num_buckets": 30,
        "batch_duration": 600,
    }
    job = job.but(model=None, train_dataset=keys, num_train_epochs=1)
    contestants: Json = dict.fromkeys(arguments.run)
    # Lhotse first: a child inherits our peak memory, which the printed rows raise.
    for name in sorted(arguments.run):
        print(f"Running {name}...", file=sys.stderr)
        if name == "temper":
            # The whole process, with its printing. Theirs leaves out importing.
            usage = measure_trainer(job.but(), "batches")
            seconds = usage.seconds
            rows = sum(len(batch["rows"]) for batch in usage.results)
        else:
            usage = measure_peer(job.but(peer="sample"), "peer_speech")
            seconds, rows = usage.results[0]["seconds"], usage.results[0]["rows"]
        contestants[name] = {
            "lines/s": rows / seconds,
            "seconds": seconds,
            "peak MiB": usage.peak_mib,
        }
    return {"manifest MiB": manifest.stat().st_size / 2**20, "contestants": contestants}
