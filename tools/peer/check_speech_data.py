"""Speech data that Lhotse writes against Lhotse's own reading and sampling.

More data may be CutSets or audio files. A CutSet's relative paths may start at any
folder above it.
"""

import contextlib
import json
import random
import subprocess
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
from lhotse import CutSet, Recording, SupervisionSegment
from lhotse.dataset import DynamicBucketingSampler
from lhotse.shar import AudioTarWriter
from lhotse.testing.dummies import dummy_cut
from support import Case, Json, TrainerError, parse_arguments, run_cases, write_jsonl

warnings.filterwarnings("ignore", ".*eagerly read CutSet")

PROBE = Path("bazel-bin/data/speech/probe").absolute()


def make_cuts(folder: Path) -> Any:
    """Returns whole files and parts of them, with one channel and with two."""
    cuts = []
    for number, (name, channels) in enumerate(
        [("a.wav", 1), ("b.flac", 2), ("c.ogg", 1), ("d.mp3", 2), ("e.opus", 1)]
    ):
        time = np.arange(40000 + 777 * number)[:, None] / 16000
        tones = np.sin(2 * np.pi * time * 211 * (number + np.arange(1, channels + 1)))
        opus = {"format": "OGG", "subtype": "OPUS"} if name.endswith("opus") else {}
        soundfile.write(folder / name, 0.4 * tones, 16000, **opus)
        whole = Recording.from_file(folder / name).to_cut()
        whole.supervisions = [
            SupervisionSegment(
                f"{name}-{i}", whole.recording_id, i, 0.5, whole.channel, text=text
            )
            for i, text in enumerate(['Größe "eins"', f"two {number}"])
        ]
        part = whole.truncate(offset=0.83337, duration=1.2345)
        cuts += [whole, part.with_id(f"é.{number}-" + "long" * 30)]
        if channels > 1:
            cuts.append(part.with_channels(1).with_id(f"right-{number}"))
    return CutSet(cuts)


def mean_channel(cut: Any) -> Any:
    return cut.load_audio().mean(0)


def expect_same(
    case: Case,
    keys: Json,
    cuts: Any,
    limit: float = 1e-6,
    audio_of: Callable[[Any], Any] = mean_channel,
) -> None:
    """Holds what the probe loads against `cuts`."""
    cuts = list(cuts)
    config, samples = case.folder / "data.yaml", case.folder / "samples"
    keys = keys | {"sample_rate": cuts[0].sampling_rate, "num_workers": 2}
    config.write_text(json.dumps(keys, default=str))
    command: list[str | Path] = [PROBE, config, "0", "1", samples]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise TrainerError(result.stderr)
    *rows, _ = map(json.loads, result.stdout.splitlines())
    want = [
        {
            "id": cut.id,
            "text": " ".join(s.text for s in cut.supervisions),
            "samples": cut.num_samples,
        }
        for cut in cuts
    ]
    case.expect(f"ids, texts and lengths of {len(cuts)} cuts", rows == want)
    if rows == want:
        audio = np.concatenate([audio_of(cut) for cut in cuts])
        gaps = np.abs(np.fromfile(samples, np.float32) - audio)
        # A resampler rings at a clip's ends.
        case.at_most("samples", np.quantile(gaps, 1 if limit < 1e-4 else 0.99), limit)


def compare_cuts(name: str, case: Case) -> None:
    cuts = make_cuts(case.folder)
    cuts.to_file(case.folder / name)
    expect_same(case, {"cuts_path": case.folder / name}, cuts)


def compare_transforms(case: Case) -> None:
    """Lhotse needs SciPy to resample, so the samples are held against the tone."""

    def tone(speed: float, cut: Any) -> Any:
        time = cut.start + np.arange(cut.num_samples) / cut.sampling_rate
        return 0.4 * np.sin(2 * np.pi * 211 * speed * time)

    cuts = make_cuts(case.folder).subset(first=2)
    for changed, speed in ((cuts.resample(24000), 1), (cuts.perturb_speed(1.1), 1.1)):
        changed.to_file(case.folder / "cuts.jsonl")
        keys = {"cuts_path": case.folder / "cuts.jsonl"}
        # A cut may start half a sample away, over which the tone moves by 0.017.
        expect_same(case, keys, changed, 0.02, partial(tone, speed))


def compare_shar(codec: str, case: Case) -> None:
    folder = case.folder / "shar"
    folder.mkdir()
    make_cuts(case.folder).to_shar(folder, {"recording": codec}, shard_size=5)
    expect_same(case, {"shar_path": folder}, CutSet.from_shar(in_dir=folder))


def compare_tarred(case: Case) -> None:
    cuts = [cut.with_id(f"{cut.id}.flac") for cut in make_cuts(case.folder)]
    with AudioTarWriter(str(case.folder / "audio_%d.tar"), 5, "flac") as writer:
        for cut in cuts:
            key = cut.id.removesuffix(".flac")
            writer.write(key, cut.load_audio(), 16000, cut.recording)
    lines = (
        {
            "audio_filepath": cut.id,
            "duration": cut.duration,
            "text": " ".join(s.text for s in cut.supervisions),
            "shard_id": number // 5,
        }
        for number, cut in enumerate(cuts)
    )
    keys = {
        "manifest_filepath": write_jsonl(case.folder / "manifest.json", lines),
        "tarred_audio_filepaths": case.folder / "audio__OP_0..2_CL_.tar",
    }
    # The tars hold 16 bits of what the lossy files decode to.
    expect_same(case, keys, cuts, 2**-15)


def padding_share(batches: Iterable[list[float]]) -> float:
    sums = np.sum([(sum(b), len(b) * max(b)) for b in batches], axis=0)
    return float(1 - sums[0] / sums[1])


def compare_padding(buckets: int, case: Case) -> None:
    draw = random.Random(0)
    durations = [min(30, 0.3 + draw.lognormvariate(1.6, 0.7)) for _ in range(10_000)]
    lines = ({"audio_filepath": "a.wav", "duration": d} for d in durations)
    keys = {
        "manifest_filepath": write_jsonl(case.folder / "manifest.json", lines),
        "use_bucketing": True,
        "num_buckets": buckets,
        "batch_duration": 200,
    }
    steps = case.job(train_dataset=keys, num_train_epochs=1).steps()
    ours = padding_share([row["duration"] for row in rows] for rows in steps)
    cuts = CutSet([dummy_cut(i, duration=d) for i, d in enumerate(durations)])
    sampler = DynamicBucketingSampler(
        cuts, max_duration=200, num_buckets=buckets, shuffle=True
    )
    theirs = padding_share([cut.duration for cut in batch] for batch in sampler)
    case.expect(f"padding {ours:.2%} <= Lhotse's {theirs:.2%}", ours <= theirs)


def compare_file(path: Path, case: Case) -> None:
    if ".json" not in path.name:
        # An MP3's header may overstate its length, up to which Lhotse would pad.
        samples, rate = soundfile.read(path)
        cut = Recording.from_file(path).to_cut().truncate(duration=len(samples) / rate)
        line = {"audio_filepath": str(path), "duration": cut.duration}
        manifest = write_jsonl(case.folder / "manifest.json", [line])
        expect_same(case, {"manifest_filepath": manifest}, [cut.with_id(path.stem)])
        return
    cuts = CutSet.from_file(path).to_eager()
    source = cuts[0].recording.sources[0].source
    with contextlib.chdir(next(p for p in path.parents if (p / source).exists())):
        expect_same(case, {"cuts_path": path}, cuts)


def main() -> None:
    arguments = parse_arguments(__doc__)
    run_cases(
        {
            **{n: partial(compare_cuts, n) for n in ("cuts.jsonl.gz", "cuts.json")},
            "transforms": compare_transforms,
            **{f"shar {c}": partial(compare_shar, c) for c in ("wav", "flac", "opus")},
            "tarred": compare_tarred,
            **{f"{n} buckets": partial(compare_padding, n) for n in (5, 30)},
            **{str(p): partial(compare_file, p.absolute()) for p in arguments.data},
        },
        arguments,
    )


if __name__ == "__main__":
    main()
