"""The arithmetic that a step needs, and the most that the machine can do."""

import json
import subprocess
from pathlib import Path

from support import Json, count_targets

FMA_LOOP = Path("bazel-bin/kernels/fma_limit")


def fma_rates(threads: int) -> dict[str, float]:
    """Returns the FLOP/s of a bare loop, in each precision that the CPU has."""
    rates = json.loads(subprocess.check_output([FMA_LOOP, str(threads)]))
    return {
        name.removesuffix("_gflops"): rate * 1e9
        for name, rate in rates.items()
        if name.endswith("_gflops")
    }


def visible_pairs(length: int, window: int | None) -> int:
    """Counts the keys that a document's queries see."""
    return sum(min(i + 1, window or length) for i in range(length))


def step_flops(
    source: str, steps: list[list[Json]], rank: int | None, expert_rank: int | None
) -> list[int]:
    """Counts products only, with no padding or recomputation. The ranks are LoRA's."""
    import reference  # See process.call_apart.
    import torch
    from transformers import AutoConfig

    config = AutoConfig.from_pretrained(source)
    with torch.device("meta"):
        model = reference.auto_class_of(config).from_config(config)
    # Forward, the input's gradient and, for a trained weight, its own.
    products = 2 if rank else 3
    per_token = 0
    attention = []
    for module in model.get_decoder().modules():
        if isinstance(module, torch.nn.Linear):
            a, b = module.weight.shape
            per_token += products * a * b + 3 * (rank or 0) * (a + b)
        elif type(module).__name__.endswith("Experts"):
            top_k = config.num_experts_per_tok
            for stack in (module.gate_up_proj, module.down_proj):
                _, a, b = stack.shape
                per_token += top_k * (
                    products * a * b + 3 * (expert_rank or 0) * (a + b)
                )
        elif hasattr(module, "o_proj"):
            window = getattr(module, "sliding_window", None)
            attention.append((module.o_proj.in_features, window))
        elif hasattr(module, "A_log"):
            # A delta net reads its state twice and writes it once, going forward.
            per_token += 9 * module.num_v_heads * module.head_k_dim * module.head_v_dim

    def flops(row: Json) -> int:
        length = len(row["input_ids"])
        # Two products forward and four backward.
        scores = sum(6 * width * visible_pairs(length, w) for width, w in attention)
        head = products * model.lm_head.weight.numel() * count_targets(row)
        return int(2 * (per_token * length + scores + head))

    return [sum(map(flops, rows)) for rows in steps]
