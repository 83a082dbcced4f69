"""Decoding tarred audio, and how many bytes each of several ranks reads."""

import argparse
import json
import sys
import tarfile

from support import Job, Json

from benchmarks.process import Usage, measure, measure_peer

PROBE = "bazel-bin/data/speech/probe"
CONTESTANTS = DEFAULT_CONTESTANTS = ["temper", "lhotse", "lhotse-workers"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--clips", type=int, default=2000, help="of 2 to 12 s, at 16 kHz")
    add("--codec", default="flac", choices=["wav", "flac", "opus", "mp3"])
    add("--ranks", type=int, default=4, help="for the bytes read")


def run(job: Job, arguments: argparse.Namespace) -> Json:
    shar = job.folder / "shar"
    job = job.but(shar=shar, clips=arguments.clips, codec=arguments.codec)
    measure_peer(job.but(peer="write"), "peer_speech")
    sizes: dict[str, int] = {}
    for path in shar.glob("*.tar"):
        with tarfile.open(path) as tar:
            sizes |= {member.name: member.size for member in tar}
    config = job.folder / "data.yaml"
    keys = {"shuffle": True, "batch_size": 16, "num_workers": arguments.threads}
    config.write_text(json.dumps(keys | {"shar_path": str(shar)}))

    def probe(rank: int, ranks: int) -> Usage:
        return measure(job, [PROBE, str(config), str(rank), str(ranks)], {})

    def bytes_read_over_used(rank: int) -> float:
        *clips, last = probe(rank, arguments.ranks).results
        used = sum(sizes[f"{clip['id']}.{arguments.codec}"] for clip in clips)
        return float(last["read_bytes"] / used)

    contestants = {}
    for name in arguments.run:
        print(f"Running {name}...", file=sys.stderr)
        if name == "temper":
            usage = probe(0, 1)
            seconds = usage.seconds
            samples = sum(clip["samples"] for clip in usage.results[:-1])
        else:
            workers = arguments.threads if name == "lhotse-workers" else 0
            usage = measure_peer(job.but(peer="read", workers=workers), "peer_speech")
            seconds, samples = usage.results[0]["seconds"], usage.results[0]["samples"]
        contestants[name] = {
            "hours/s": samples / 16000 / 3600 / seconds,
            "seconds": seconds,
            "peak MiB": usage.peak_mib,
        }
    worst = max(map(bytes_read_over_used, range(arguments.ranks)))
    return {"bytes read over used, worst rank": worst, "contestants": contestants}
