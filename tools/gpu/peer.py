"""Transformers with PEFT, for benchmark.py: `peer.py make|train FOLDER`.

FOLDER holds the trainer's config.yaml, in JSON. `make` draws the model and adapter.
`train` takes the micro-batches of batches.jsonl, and prints the trainer's metrics.
"""

import itertools
import json
import sys
import time
from pathlib import Path
from typing import Any

# Where a bundle keeps PEFT, for machines that have only Transformers.
sys.path.append(str(Path(__file__).resolve().parents[2] / "python"))

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM

Json = dict[str, Any]


def make(settings: Json) -> None:
    torch.manual_seed(0)
    config = AutoConfig.from_pretrained(settings["model"])
    with torch.device(settings["device"]):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(settings["model"], max_shard_size="4GB")
    lora = LoraConfig(
        r=16, lora_alpha=32, target_modules="all-linear", task_type="CAUSAL_LM"
    )
    adapter = settings["peft_config"]["adapter_name_or_path"]
    get_peft_model(model, lora).save_pretrained(adapter)


def load(settings: Json) -> Any:
    model = AutoModelForCausalLM.from_pretrained(
        settings["model"],
        dtype=torch.bfloat16 if settings["bf16"] else torch.float32,
        attn_implementation="sdpa",
    )
    adapter = settings["peft_config"]["adapter_name_or_path"]
    model = model.to(settings["device"])
    return PeftModel.from_pretrained(model, adapter, is_trainable=True).train()


def train(model: Any, settings: Json, batches: list[Json]) -> list[Json]:
    device = settings["device"]
    parameters = [p for p in model.parameters() if p.requires_grad]
    optimizer = torch.optim.AdamW(parameters, settings["learning_rate"], fused=True)
    steps = []
    for _, group in itertools.groupby(batches, lambda batch: batch["step"]):
        start, step = time.monotonic(), list(group)
        total = torch.zeros((), device=device)
        for batch in step:
            # All rows have one length, and every token but the first is a target.
            ids = torch.tensor([row["input_ids"] for row in batch["rows"]])
            ids = ids.to(device, non_blocking=True)
            with torch.autocast(device, torch.bfloat16, enabled=settings["bf16"]):
                loss = model(input_ids=ids, labels=ids, use_cache=False).loss / len(
                    step
                )
            loss.backward()
            total += loss.detach()
        norm = torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        peak = torch.cuda.max_memory_allocated() if device == "cuda" else 0
        metrics = {
            "lm loss": total.item(),
            "grad-norm": norm.item(),
            "mem-max-allocated-bytes": peak,
        }
        steps.append(metrics | {"iteration-time": time.monotonic() - start})
    return steps


def train_as_fits(settings: Json, batches: list[Json]) -> list[Json]:
    model = load(settings)
    try:
        return train(model, settings, batches)
    except torch.OutOfMemoryError:
        print("The peer needs gradient checkpointing to fit.", file=sys.stderr)
    model.zero_grad()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    model.gradient_checkpointing_enable({"use_reentrant": False})
    return train(model, settings, batches)


def main() -> None:
    action, folder = sys.argv[1], Path(sys.argv[2])
    settings = json.loads((folder / "config.yaml").read_text())
    if action == "make":
        make(settings)
        return
    lines = (folder / "batches.jsonl").read_text().splitlines()
    for metrics in train_as_fits(settings, list(map(json.loads, lines))):
        print(json.dumps(metrics))


if __name__ == "__main__":
    main()
