"""Whisper in Transformers with PEFT: on padded batches, or tuned, a clip at a time.

Features are made before the clock starts, as a data loader's workers would.
"""

import itertools
import time
from pathlib import Path

import reference
import torch
from peft import LoraConfig, get_peft_model
from support import NO_TARGET, write_jsonl
from torch.nn.utils.rnn import pad_sequence
from whisper_reference import Whisper, read_clips

from benchmarks.process import peer_settings


def main() -> None:
    settings = peer_settings()
    whisper, lora = Whisper(settings["model"]), settings["peft_config"]
    config = LoraConfig(
        r=lora["r"], lora_alpha=lora["lora_alpha"], target_modules="all-linear"
    )
    model = get_peft_model(whisper.model, config).train()
    tuned, size = settings["peer"] == "tuned", settings["micro_batch_size"]
    parameters = list(reference.trainable(model).values())
    optimizer = torch.optim.AdamW(parameters, settings["learning_rate"], fused=tuned)
    rows = [
        (whisper.features(clip), torch.tensor(whisper.tokens(clip)[1:]))
        for clip in read_clips(Path(settings["train_dataset"]))
    ]
    metrics = []
    for step in itertools.batched(rows, size, strict=True):
        start, total = time.monotonic(), 0.0
        targets = sum(len(labels) for _, labels in step)
        for batch in itertools.batched(step, 1 if tuned else size, strict=True):
            features, labels = map(list, zip(*batch, strict=True))
            with torch.autocast("cpu", torch.bfloat16, enabled=settings["bf16"]):
                mean = model(
                    input_features=torch.cat(features),
                    labels=pad_sequence(labels, True, NO_TARGET),
                    use_cache=False,
                ).loss
            loss = mean * sum(map(len, labels)) / targets
            loss.backward()
            total += loss.item()
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        metrics.append({"iteration-time": time.monotonic() - start, "lm loss": total})
    write_jsonl(Path(settings["output_dir"], "metrics.jsonl"), metrics)


if __name__ == "__main__":
    main()
