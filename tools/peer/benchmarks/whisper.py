"""A LoRA step of Whisper, on clips of 3 to 9 s."""

import argparse
import random
import sys
import wave

import sample_data
from support import Job, Json, write_jsonl

from benchmarks.process import measure_peer, measure_trainer
from benchmarks.report import spread
from benchmarks.training import LORA

CONTESTANTS: dict[str, Json] = {
    "temper": {},
    "temper-single": {"micro_batch_size": 1},
    "temper-clip": {"audio_context": "clip"},
    "default": {"peer": "default"},
    "tuned": {"peer": "tuned"},
}
DEFAULT_CONTESTANTS = list(CONTESTANTS)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(model="openai/whisper-tiny")
    parser.add_argument("--steps", type=int, default=4, help="the first only warms up")
    parser.add_argument("--micro-batch-size", type=int, default=4, help="clips a step")


def run(job: Job, arguments: argparse.Namespace) -> Json:
    draw, lines = random.Random(0), []
    for number in range(arguments.steps * arguments.micro_batch_size):
        file, seconds = job.folder / f"{number}.wav", draw.randint(3, 9)
        with wave.open(str(file), "wb") as noise:
            noise.setparams((1, 2, 16000, 0, "NONE", ""))
            noise.writeframes(draw.randbytes(2 * 16000 * seconds))
        text = sample_data.text(draw, 3 * seconds)
        lines.append({"audio_filepath": file.name, "duration": seconds, "text": text})
    job = job.but(
        train_dataset=write_jsonl(job.folder / "clips.jsonl", lines),
        language="en",
        peft_config=LORA,
        learning_rate=1e-4,
        micro_batch_size=arguments.micro_batch_size,
        global_batch_size=arguments.micro_batch_size,
        max_steps=arguments.steps,
        shuffle=False,
    )
    contestants = {}
    for name in arguments.run:
        print(f"Running {name}...", file=sys.stderr)
        own = job.but(**CONTESTANTS[name])
        if peer := own.settings.get("peer"):
            usage = measure_peer(own, "peer_whisper", tuned=peer == "tuned")
        else:
            usage = measure_trainer(own, "train")
        first, *rest = own.metrics()
        contestants[name] = {
            "clips/s": spread(
                arguments.micro_batch_size / s["iteration-time"] for s in rest
            ),
            "peak MiB": usage.peak_mib,
            "first loss": first["lm loss"],
        }
    return {"contestants": contestants}
