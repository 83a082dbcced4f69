"""Times the trainer beside its peers, each in a process of its own.

Run it from the repository root, on an otherwise idle machine:

  benchmark.py train                     LoRA in fp32, beside both peers
  benchmark.py train --bf16 --rounds 4 --run temper-int8 temper temper-fp32 tuned
  benchmark.py train --micro-batch-size 1 --run temper tuned temper-recompute
  benchmark.py train --full --run temper tuned
  benchmark.py train --model HuggingFaceTB/SmolLM2-360M-Instruct \\
      --run temper-qlora temper
  benchmark.py train --random-model qwen3_5 --run temper tuned
  benchmark.py train --row-tokens 8192 --steps 3 --run temper
  benchmark.py train --full --micro-batch-size 2 --global-batch-size 16 \\
      --run temper-ranks temper fully-shard
  benchmark.py train --full --cutoff-len 64 --micro-batch-size 1 --ranks 4 \\
      --run temper-ranks temper          peak memory a rank
  benchmark.py dpo
  benchmark.py grpo --bf16 --run temper trl trl-tuned
  benchmark.py generate --bf16 --answers 32 --run temper transformers-bf16
  benchmark.py tokenize --rows 100000 1000000
  benchmark.py sample-speech
  benchmark.py read-speech --codec wav
  benchmark.py whisper

Each ratio is the first contestant's figure over another's.
"""

import argparse
import json
import os
import tempfile
from pathlib import Path

from benchmarks import (
    generation,
    grpo,
    preference,
    speech_reading,
    speech_sampling,
    tokenizing,
    training,
    whisper,
)
from benchmarks.plot import bar_charts
from benchmarks.report import describe_machine, print_report
from support import REAL_MODEL, Job, TrainerError

JOBS = {
    "train": training,
    "dpo": preference,
    "grpo": grpo,
    "generate": generation,
    "tokenize": tokenizing,
    "sample-speech": speech_sampling,
    "read-speech": speech_reading,
    "whisper": whisper,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(dest="job", required=True)
    for name, module in JOBS.items():
        command = commands.add_parser(
            name,
            help=module.__doc__,
            formatter_class=argparse.ArgumentDefaultsHelpFormatter,
        )
        add = command.add_argument
        add("--model", default=REAL_MODEL, help="a folder or a hub id")
        add("--threads", type=int, default=os.process_cpu_count(), help="in all")
        add("--bf16", action="store_true", help="compute in bf16")
        add("--json", type=Path, help="also write the figures to this file")
        add("--plot", type=Path, help="also draw speed and memory in this SVG file")
        add(
            "--run",
            nargs="+",
            choices=module.CONTESTANTS,
            default=module.DEFAULT_CONTESTANTS,
            help="who takes part",
        )
        module.add_arguments(command)
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    settings = {
        "model": arguments.model,
        "device": "cpu",
        "threads": arguments.threads,
        "bf16": arguments.bf16,
    }
    with tempfile.TemporaryDirectory() as folder:
        try:
            report = JOBS[arguments.job].run(Job(Path(folder), settings), arguments)
        except TrainerError as error:
            raise SystemExit(str(error)) from None
    report = {"machine": describe_machine()} | report
    print_report(report)
    if arguments.plot:
        arguments.plot.write_text(bar_charts(report))
    if arguments.json:
        record = {"version": 1, "arguments": vars(arguments)} | report
        arguments.json.write_text(json.dumps(record, indent=2, default=str) + "\n")


if __name__ == "__main__":
    main()
