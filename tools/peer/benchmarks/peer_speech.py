"""Lhotse on the speech benchmarks' data: sampling, and writing and reading Shar."""

import io
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import torch
from lhotse import AudioSource, CutSet, MonoCut, Recording, SupervisionSegment
from lhotse.dataset import (
    DynamicBucketingSampler,
    DynamicCutSampler,
    IterableDatasetWrapper,
)
from lhotse.serialization import load_jsonl
from lhotse.shar import SharWriter
from support import Json

from benchmarks.process import peer_settings

RATE = 16000


class Manifest:
    """A NeMo manifest as cuts, which Lhotse has no reader for. Opens no audio."""

    def __init__(self, path: str) -> None:
        self.path = path

    def __iter__(self) -> Iterator[Any]:
        for line in load_jsonl(self.path):
            name, duration = line["audio_filepath"], line["duration"]
            source = AudioSource("file", [0], name)
            recording = Recording(
                name, [source], RATE, round(duration * RATE), duration
            )
            text = SupervisionSegment(name, name, 0, duration, text=line["text"])
            yield MonoCut(name, 0, duration, 0, [text], recording=recording)


class Decoder:
    def __getitem__(self, cuts: Any) -> list[torch.Tensor]:
        return [torch.from_numpy(cut.load_audio()) for cut in cuts]


def sample(settings: Json) -> Json:
    keys = settings["train_dataset"]
    sampler = DynamicBucketingSampler(
        CutSet(Manifest(keys["manifest_filepath"])),
        max_duration=keys["batch_duration"],
        num_buckets=keys["num_buckets"],
        shuffle=True,
    )
    return {"rows": sum(map(len, sampler))}


def write(settings: Json) -> Json:
    random = np.random.default_rng(0)
    t = np.arange(12 * RATE) / RATE
    signal = 0.2 * np.sin(900 * np.sin(3 * t)) + 0.01 * random.normal(size=t.size)
    Path(settings["shar"]).mkdir()
    with SharWriter(settings["shar"], {"recording": settings["codec"]}, 250) as writer:
        for number in range(settings["clips"]):
            wav = io.BytesIO()
            soundfile.write(
                wav, signal[: random.integers(2 * RATE, 12 * RATE)], RATE, format="WAV"
            )
            writer.write(
                Recording.from_bytes(wav.getvalue(), f"clip-{number}").to_cut()
            )
    return {}


def read(settings: Json) -> Json:
    cuts = CutSet.from_shar(in_dir=settings["shar"], split_for_dataloading=True)
    dataset = IterableDatasetWrapper(Decoder(), DynamicCutSampler(cuts, max_cuts=16))
    loader: Any = torch.utils.data.DataLoader(
        dataset, batch_size=None, num_workers=settings["workers"]
    )
    return {"samples": sum(clip.numel() for batch in loader for clip in batch)}


def main() -> None:
    settings = peer_settings()
    start = time.monotonic()
    result = {"sample": sample, "write": write, "read": read}[settings["peer"]](
        settings
    )
    print(json.dumps({"seconds": time.monotonic() - start} | result))


if __name__ == "__main__":
    main()
