"""A LoRA run on synthesised speech lowers the word error rate on held-out clips.

It needs espeak-ng on the path: `apt-get install espeak-ng`.
"""

import random
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import reference
import soundfile
from check_whisper import compare_results
from support import Case, Json, parse_arguments, run_cases, write_jsonl
from transformers.models.whisper.english_normalizer import BasicTextNormalizer
from whisper_reference import RATE, REAL_WHISPER, Whisper

# Model-written: orders from a forge, whose words Whisper seldom guesses.
VERBS = ["quench", "anneal", "peen", "swage", "braze", "burnish", "upset", "fuller"]
THINGS = ["billet", "tang", "ferrule", "mandrel", "tuyere", "pritchel", "adze", "froe"]
PLACES = ["brine", "flux", "borax", "clinker", "tallow", "coke"]


def edits(wanted: Any, heard: Any) -> int:
    row = list(range(len(heard) + 1))
    for i, item in enumerate(wanted, 1):
        above, row = row, [i]
        for j, other in enumerate(heard):
            row.append(min(above[j] + (item != other), above[j + 1] + 1, row[j] + 1))
    return row[-1]


def error_rates(wanted: list[str], heard: list[str]) -> Json:
    def normal(text: str) -> str:
        return " ".join(BasicTextNormalizer()(text).split())

    units = {"wer": lambda t: normal(t).split(), "cer": normal, "wer_raw": str.split}
    return {
        name: sum(edits(split(w), split(h)) for w, h in zip(wanted, heard, strict=True))
        / sum(len(split(w)) for w in wanted)
        for name, split in units.items()
    }


def speak(folder: Path, name: str, sentences: list[str]) -> Path:
    lines = []
    for number, text in enumerate(sentences):
        file = folder / f"{name}-{number}.wav"
        voice = ["en-us", "en-gb", "en-us+f3"][number % 3]
        subprocess.run(["espeak-ng", "-v", voice, "-w", file, text], check=True)
        samples, rate = soundfile.read(file)
        count = len(samples) * RATE // rate
        spectrum = np.fft.rfft(samples) * count / len(samples)
        soundfile.write(file, 0.8 * np.fft.irfft(spectrum, count), RATE)
        lines.append(
            {"audio_filepath": file.name, "duration": count / RATE, "text": text}
        )
    return write_jsonl(folder / f"{name}.jsonl", lines)


def compare_word_errors(case: Case) -> None:
    sentences = [
        f"{verb.title()} the {thing} in {place}."
        for verb in VERBS
        for thing in THINGS
        for place in PLACES
    ]
    random.Random(0).shuffle(sentences)
    held_out = speak(case.folder, "test", sentences[:12])
    job = case.job(
        model=REAL_WHISPER,
        train_dataset=speak(case.folder, "train", sentences[12:60]),
        language="en",
        peft_config={"name": "lora", "r": 16, "lora_alpha": 32},
        learning_rate=1e-3,
        micro_batch_size=2,
        num_train_epochs=1,
        max_new_tokens=24,
    )
    [before] = job.results("eval", eval_dataset=held_out)
    heard = [
        answer["generated_text"] for answer in job.results("generate", prompts=held_out)
    ]
    rates = error_rates(sentences[:12], heard)
    case.expect("error rates", all(before[name] == rates[name] for name in rates))
    job.train()
    whisper = Whisper(REAL_WHISPER)
    whisper.model = reference.load_adapter(whisper.model, job.output).eval()
    after = compare_results(case, job, whisper, held_out)
    case.expect(
        f"WER {before['wer']:.1%} falls to {after['wer']:.1%}",
        after["wer"] < before["wer"] / 2,
    )


if __name__ == "__main__":
    run_cases(
        {"word errors": compare_word_errors}, parse_arguments(__doc__, data=False)
    )
