"""Writes models/whisper/testdata: a tiny random Whisper that hears 2 s, some
clips of chirps and noise, and what Transformers gets from them.
"""

import json
import shutil

import numpy as np
import soundfile
import torch
from make_fixtures import short
from support import Json, write_jsonl
from tokenizers.pre_tokenizers import ByteLevel
from transformers import (
    GenerationConfig,
    WhisperConfig,
    WhisperFeatureExtractor,
    WhisperForConditionalGeneration,
    WhisperTokenizer,
)
from whisper_reference import CLIPS, RATE, TINY, Whisper, read_clips

# In Whisper's order, from which its tokenizer counts the languages' ids.
LANGUAGES = ["en", "zh", "de", "es", "ru", "ko", "fr"]
SPECIAL = ["startoftranscript", *LANGUAGES, "translate", "transcribe", "notimestamps"]
# Offset, duration, language and a model-written text. One fills the encoder.
LINES = [
    (0.0, 0.61, "en", "The sea is grey."),
    (0.0, 2.0, "fr", "Le café est fermé."),
    (0.5, 0.2, "de", "Ja"),
    (0.7, 1.23, "en", "Ten to the coast"),
    (1.0, 0.9, "es", "Buenos días"),
    (1.6, 0.4, "en", "No"),
]
FEATURE_STRIDE = 37


def write_clips() -> None:
    time = np.arange(2 * RATE) / RATE
    chirps = np.sin(2200 * np.pi * time**2 * 1.7) + np.sin(900 * np.sin(5 * time))
    noise = np.random.default_rng(0).normal(size=time.size) * (time % 0.5 < 0.1)
    samples = 0.2 * chirps * np.sin(7 * time) ** 2 + 0.03 * noise
    soundfile.write(CLIPS.with_suffix(".flac"), samples, RATE, "PCM_16")
    keys = ("offset", "duration", "lang", "text")
    write_jsonl(
        CLIPS,
        (
            {"audio_filepath": "clips.flac", **dict(zip(keys, line, strict=True))}
            for line in LINES
        ),
    )


def write_model() -> None:
    vocabulary = {token: i for i, token in enumerate(sorted(ByteLevel.alphabet()))}
    tokenizer = WhisperTokenizer(vocab=vocabulary, merges=[])
    tokenizer.add_special_tokens(
        {"extra_special_tokens": [f"<|{s}|>" for s in SPECIAL]}
    )
    tokenizer.save_pretrained(TINY)
    WhisperFeatureExtractor(chunk_length=2).save_pretrained(TINY)

    ids = {name: tokenizer.convert_tokens_to_ids(f"<|{name}|>") for name in SPECIAL}
    end = tokenizer.eos_token_id
    token_ids = {
        "bos_token_id": end,
        "eos_token_id": end,
        "pad_token_id": end,
        "decoder_start_token_id": ids["startoftranscript"],
    }
    torch.manual_seed(0)
    model = WhisperForConditionalGeneration(
        WhisperConfig(
            vocab_size=len(tokenizer),
            d_model=24,
            encoder_layers=2,
            encoder_attention_heads=3,
            encoder_ffn_dim=41,
            decoder_layers=2,
            decoder_attention_heads=2,
            decoder_ffn_dim=35,
            max_source_positions=100,
            max_target_positions=48,
            init_std=0.2,
            begin_suppress_tokens=None,
            **token_ids,
        )
    )
    for name, parameter in model.named_parameters():
        if name.endswith("norm.weight"):
            parameter.data.uniform_(0.5, 1.5)
        elif name.endswith(".bias") or "embed_tokens" in name:
            parameter.data.normal_(std=0.2)
    model.generation_config = GenerationConfig(
        is_multilingual=True,
        lang_to_id={f"<|{code}|>": ids[code] for code in LANGUAGES},
        task_to_id={task: ids[task] for task in ("translate", "transcribe")},
        no_timestamps_token_id=ids["notimestamps"],
        # Half of the bytes, so that suppression shows, and then half of the rest.
        suppress_tokens=[*range(1, 256, 2), *ids.values()],
        begin_suppress_tokens=[*range(0, 128, 2), end],
        max_length=48,
        **token_ids,
    )
    model.half().save_pretrained(TINY)


def expected_values(context: str) -> Json:
    whisper, clips = Whisper(TINY, context), read_clips(CLIPS)
    scores = [whisper.logprobs(clip) for clip in clips]
    torch.autograd.backward(-torch.cat(scores).mean())
    return {
        "tokens": [whisper.tokens(clip) for clip in clips],
        "logprobs": [short(x) for x in torch.cat(scores).tolist()],
        "gradient_norms": {
            name: short(parameter.grad.double().norm().item())
            for name, parameter in whisper.model.named_parameters()
            if parameter.requires_grad
        },
        "transcripts": [whisper.transcribe(clip, 8) for clip in clips],
        "detected": [whisper.transcribe(clip, 1, detect=True)[1] for clip in clips],
    }


def expected_features(bins: int) -> list[float]:
    """Returns every FEATURE_STRIDE-th feature of the longest clip, frame by frame."""
    extractor = WhisperFeatureExtractor(feature_size=bins, chunk_length=2)
    features = extractor(
        read_clips(CLIPS)[1].samples, sampling_rate=RATE
    ).input_features
    return [round(x, 6) for x in features[0].T.flatten()[::FEATURE_STRIDE].tolist()]


def main() -> None:
    shutil.rmtree(CLIPS.parent, ignore_errors=True)
    TINY.mkdir(parents=True)
    write_clips()
    write_model()
    expected = {
        "full": expected_values("full"),
        "clip": expected_values("clip"),
        "feature_stride": FEATURE_STRIDE,
        "features": {bins: expected_features(bins) for bins in (80, 128)},
    }
    (CLIPS.parent / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
