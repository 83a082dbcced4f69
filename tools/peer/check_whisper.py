"""Whisper's features, loss, training, transcripts and exports against Transformers."""

import subprocess
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import reference
import torch
from reference import LEARNING_RATE, LOSS_TOLERANCE
from support import Case, Job, Json, parse_arguments, read_jsonl, run_cases, write_jsonl
from transformers import (
    WhisperFeatureExtractor,
    WhisperForConditionalGeneration,
    pipeline,
)
from whisper_reference import CLIPS, RATE, REAL_WHISPER, TINY, Whisper, read_clips

FEATURE_PROBE = "bazel-bin/models/whisper/feature_probe"


def compare_features(case: Case) -> None:
    clip = read_clips(CLIPS)[1].samples
    for bins, samples in ((80, clip), (128, np.tile(clip, 15))):
        output = subprocess.check_output(
            [FEATURE_PROBE, str(bins)], input=samples.tobytes()
        )
        ours = np.frombuffer(output, np.float32).reshape(3000, bins)
        extractor = WhisperFeatureExtractor(feature_size=bins)
        theirs = extractor(samples, sampling_rate=RATE).input_features[0].T
        case.at_most(f"{bins} bins", np.abs(ours - theirs).max(), 1e-4)


def some_clips(folder: Path, count: int) -> Path:
    audio = {"audio_filepath": str(CLIPS.with_suffix(".flac").absolute())}
    lines = (line | audio for line in read_jsonl(CLIPS)[:count])
    return write_jsonl(folder / "clips.jsonl", lines)


def compare_results(case: Case, job: Job, whisper: Whisper, manifest: Path) -> Json:
    """Holds the result's `eval`, which it returns, and `generate` against `whisper`."""
    clips = read_clips(manifest)
    [result] = job.results("eval", eval_dataset=manifest, adapter=job.output)
    with torch.no_grad():
        loss = whisper.loss(clips).item()
    case.at_most("eval", abs(result["lm loss"] - loss), LOSS_TOLERANCE)
    answers = job.results("generate", prompts=manifest, adapter=job.output)
    theirs = [whisper.transcribe(c, job.settings["max_new_tokens"]) for c in clips]
    ours = [answer["prompt_tokens"] + answer["generated_tokens"] for answer in answers]
    case.expect(f"{len(clips)} transcripts", ours == theirs)
    return result


def compare_training(
    model: str | Path, lora: bool, context: str, count: int, case: Case
) -> None:
    manifest = some_clips(case.folder, count)
    clips = read_clips(manifest)
    job = case.job(
        model=model,
        train_dataset=manifest,
        audio_context=context,
        learning_rate=LEARNING_RATE,
        max_steps=5,
        micro_batch_size=count // 2,
        max_new_tokens=12,
    )
    whisper = Whisper(model, context)
    if lora:
        # The reference's helper asks for this name.
        whisper.model.config.initializer_range = whisper.model.config.init_std
        start = case.folder / "start"
        whisper.model = reference.add_random_adapter(
            whisper.model, start, task_type=None
        )
        job = job.but(peft_config=reference.continuing(start))

    def objective(_: Any, rows: list[Json]) -> tuple[torch.Tensor, dict[str, float]]:
        texts = {row["text"] for row in rows}
        loss = whisper.loss([clip for clip in clips if clip.text in texts])
        return loss, {"lm loss": loss.item()}

    first = reference.snapshot(whisper.model)
    theirs = reference.train(whisper.model, job.steps(), objective)
    reference.compare_steps(case, job.train(), theirs)
    exported = reference.load_result(job, WhisperForConditionalGeneration)
    reference.compare_weights(case, first, exported, whisper.model)
    compare_results(case, job, whisper, manifest)


def compare_pipeline(case: Case) -> None:
    """A model that has learnt one clip says it in pipeline(), from its folder alone."""
    # The tiny model suppresses none of these letters.
    line = read_jsonl(some_clips(case.folder, 2))[1] | {"text": " we say yes"}
    manifest = write_jsonl(case.folder / "one.jsonl", [line])
    [clip] = read_clips(manifest)
    job = case.job(
        model=TINY,
        train_dataset=manifest,
        language="French",
        max_steps=60,
        learning_rate=1e-2,
    )
    job.train()
    recognise = pipeline("automatic-speech-recognition", str(job.output), device="cpu")
    heard = recognise(
        clip.samples, generate_kwargs={"num_beams": 1, "max_new_tokens": 40}
    )["text"]
    case.expect(f"pipeline() hears {heard!r}", heard.split() == clip.text.split())


def main() -> None:
    run_cases(
        {
            "features": compare_features,
            "tiny, full tuning": partial(compare_training, TINY, False, "full", 6),
            "tiny, LoRA, clip": partial(compare_training, TINY, True, "clip", 6),
            "pipeline": compare_pipeline,
            REAL_WHISPER: partial(compare_training, REAL_WHISPER, True, "full", 2),
        },
        parse_arguments(__doc__, data=False),
    )


if __name__ == "__main__":
    main()
