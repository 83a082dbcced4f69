"""The arithmetic that a step needs, and the most that the machine can do."""

import json
import subprocess
from pathlib import Path

from huggingface_hub import hf_hub_download
from support import Json, count_targets

FMA_LOOP = Path("bazel-bin/kernels/fma_limit")


def fma_rate(threads: int, bf16: bool) -> float:
    """Returns the FLOP/s of a bare loop of fused multiply-adds."""
    rates = json.loads(subprocess.check_output([FMA_LOOP, str(threads)]))
    rate = rates.get("bf16_gflops" if bf16 else "fp32_gflops")
    if not rate:
        raise SystemExit("This CPU has no bf16 products. Leave out --bf16.")
    return float(rate) * 1e9


def model_config(model: str) -> Json:
    path = Path(model, "config.json")
    if not path.exists():
        path = Path(hf_hub_download(model, "config.json"))
    config: Json = json.loads(path.read_text())
    return config


def step_flops(config: Json, rows: list[Json], lora_rank: int | None) -> int:
    """Counts products only: with no padding, recomputation or sliding window."""
    hidden, mlp = config["hidden_size"], config["intermediate_size"]
    head_dim = config.get("head_dim") or hidden // config["num_attention_heads"]
    queries = head_dim * config["num_attention_heads"]
    keys = head_dim * config["num_key_value_heads"]
    shapes = [
        (hidden, width) for width in (queries, keys, keys, queries, mlp, mlp, mlp)
    ]

    # Forward, the input's gradient and, for a trained weight, its own.
    products = 2 if lora_rank else 3
    per_token = sum(
        products * a * b + 3 * (lora_rank or 0) * (a + b) for a, b in shapes
    )
    lengths = [len(row["input_ids"]) for row in rows]
    # Two products forward and four backward, over the causal half.
    attention = 6 * queries * sum(n * (n + 1) // 2 for n in lengths)
    layers = config["num_hidden_layers"] * (per_token * sum(lengths) + attention)
    targets = sum(map(count_targets, rows))
    return int(2 * (layers + products * hidden * config["vocab_size"] * targets))
