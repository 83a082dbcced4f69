"""Whisper as Transformers computes it, a clip at a time."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import soundfile
import torch
from support import read_jsonl
from transformers import WhisperForConditionalGeneration, WhisperProcessor
from transformers.modeling_outputs import BaseModelOutput
from transformers.utils import logging

TINY = Path("models/whisper/testdata/tiny")
CLIPS = Path("models/whisper/testdata/clips.jsonl")
REAL_WHISPER = "openai/whisper-tiny"
RATE = 16000

logging.disable_progress_bar()
logging.set_verbosity_error()


@dataclass(frozen=True)
class Clip:
    samples: Any
    text: str
    language: str


def read_clips(manifest: Path) -> list[Clip]:
    """Reads a NeMo manifest whose audio is mono and at 16 kHz."""
    clips = []
    for line in read_jsonl(manifest):
        samples, rate = soundfile.read(
            manifest.parent / line["audio_filepath"],
            start=round(line.get("offset", 0) * RATE),
            frames=round(line["duration"] * RATE) if "offset" in line else -1,
            dtype="float32",
        )
        assert rate == RATE
        clips.append(Clip(samples, line["text"], line.get("lang", "en")))
    return clips


class Whisper:
    """`model` may be replaced by a PEFT model that wraps it."""

    def __init__(self, name: str | Path, context: str = "full") -> None:
        self.processor: Any = WhisperProcessor.from_pretrained(name)
        self.model: Any = WhisperForConditionalGeneration.from_pretrained(
            name, dtype=torch.float32
        )
        self.encoder = self.model.model.encoder
        self.encoder.embed_positions.requires_grad_(False)
        self.context = context

    def features(self, clip: Clip) -> torch.Tensor:
        """Returns [1, bins, frames]."""
        features: torch.Tensor = self.processor.feature_extractor(
            clip.samples, sampling_rate=RATE, return_tensors="pt"
        ).input_features
        if self.context == "full":
            return features
        return features[..., : 2 * -(-(len(clip.samples) + 200) // 320)]

    @contextlib.contextmanager
    def accepting(self, features: torch.Tensor) -> Iterator[None]:
        """Lets the encoder take fewer frames than it was made for."""
        config, table = self.encoder.config, self.encoder.embed_positions
        whole = config.max_source_positions
        config.max_source_positions = table.num_embeddings = features.shape[-1] // 2
        try:
            yield
        finally:
            config.max_source_positions = table.num_embeddings = whole

    def tokens(self, clip: Clip, task: str = "transcribe") -> list[int]:
        tokenizer = self.processor.tokenizer
        tokenizer.set_prefix_tokens(clip.language, task, predict_timestamps=False)
        ids: list[int] = tokenizer(clip.text).input_ids
        return ids

    def logprobs(self, clip: Clip, task: str = "transcribe") -> torch.Tensor:
        """Returns that of each token but the first."""
        ids, features = torch.tensor(self.tokens(clip, task)), self.features(clip)
        with self.accepting(features):
            logits = self.model(
                input_features=features, decoder_input_ids=ids[None, :-1]
            ).logits[0]
        scores: torch.Tensor = logits.log_softmax(-1).gather(1, ids[1:, None])[:, 0]
        return scores

    def loss(self, clips: Sequence[Clip], task: str = "transcribe") -> torch.Tensor:
        return -torch.cat([self.logprobs(clip, task) for clip in clips]).mean()

    @torch.no_grad()
    def transcribe(self, clip: Clip, limit: int, detect: bool = False) -> list[int]:
        """Returns the prefix and the greedy continuation."""
        features = self.features(clip)
        with self.accepting(features):
            encoded = self.encoder(features).last_hidden_state
        output = self.model.generate(
            encoder_outputs=BaseModelOutput(last_hidden_state=encoded),
            language=None if detect else clip.language,
            task="transcribe",
            max_new_tokens=limit,
            return_dict_in_generate=True,
            force_unique_generate_call=True,
        )
        ids: list[int] = output.sequences[0].tolist()
        return ids
