"""LoRA on Qwen3's shapes with random weights, beside Transformers with PEFT.

Rank 16 on all seven projections, in bf16, on one GPU. A step is four micro-batches
of two rows. Both sides get the same weights, adapter and rows. The first two steps
are not timed, and their losses and gradient norms must agree.

Except at 8B, Temper alone then trains on short rows, one to a micro-batch, and
samples many answers at once.
"""

import argparse
import json
import os
import random
import shutil
import statistics
import string
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
# Its 320 tokens serve any larger vocabulary, at the same cost.
TOKENIZER = HERE.parents[1] / "regression/cases/data/timed_model"
ROWS_A_STEP = 8
UNTIMED_STEPS = 2
SHORT_ROWS_A_STEP = 32
ANSWERS = 256
# With random weights the loss hardly depends on the layers, but the norm does.
TOLERANCES = {"lm loss": 0.002, "grad-norm": 0.03}

Json = dict[str, Any]

SIZES = ["vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers"]
SIZES += ["num_attention_heads", "num_key_value_heads", "head_dim"]
SHAPES = {
    "tiny": [512, 64, 128, 2, 4, 2, 16],
    "0.6B": [151936, 1024, 3072, 28, 16, 8, 128],
    "8B": [151936, 4096, 12288, 36, 32, 8, 128],
}


def prepare(folder: Path, arguments: argparse.Namespace) -> None:
    """Writes the model without weights, the data, and the trainer's config."""
    model = folder / "model"
    shutil.copytree(TOKENIZER, model)
    config = {
        "model_type": "qwen3",
        "architectures": ["Qwen3ForCausalLM"],
        "tie_word_embeddings": arguments.shape != "8B",
        "max_position_embeddings": 40960,
        "rope_theta": 1e6,
        "eos_token_id": 2,
        **dict(zip(SIZES, SHAPES[arguments.shape], strict=True)),
    }
    (model / "config.json").write_text(json.dumps(config))
    letters = random.Random(0)
    with (folder / "rows.jsonl").open("w") as file:
        for _ in range(ROWS_A_STEP * arguments.steps):
            text = letters.choices(string.ascii_lowercase + " ", k=2 * arguments.tokens)
            print(json.dumps({"text": "".join(text)}), file=file)
    settings = {
        "model": str(model),
        "train_dataset": str(folder / "rows.jsonl"),
        "output_dir": str(folder / "run"),
        "peft_config": {
            "name": "lora",
            "adapter_name_or_path": str(folder / "adapter"),
        },
        "device": arguments.device,
        "bf16": arguments.device == "cuda",
        "nproc_per_node": 1,
        "cutoff_len": arguments.tokens,
        "micro_batch_size": 2,
        "global_batch_size": ROWS_A_STEP,
        "max_steps": arguments.steps,
        "learning_rate": 1e-4,
    }
    (folder / "config.yaml").write_text(json.dumps(settings))


def output_of(*command: str | Path) -> str:
    quiet = {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "HF_HUB_OFFLINE": "1"}
    return subprocess.check_output(command, text=True, env=os.environ | quiet)


def parse(lines: str) -> list[Json]:
    return [json.loads(line) for line in lines.splitlines() if line.startswith("{")]


def show(name: str, steps: list[Json]) -> tuple[float, float]:
    """Prints a contestant's figures, and returns its speed and its peak."""
    speeds = [step["tokens"] / step["iteration-time"] for step in steps[UNTIMED_STEPS:]]
    speed = statistics.median(speeds)
    peak = max(step["mem-max-allocated-bytes"] for step in steps) / 2**30
    print(
        f"{name}: {speed:,.0f} tokens/s ({min(speeds):,.0f} to {max(speeds):,.0f}), "
        + (f"{peak:.2f} GiB in tensors, " if peak else "")
        + f"loss {steps[0]['lm loss']:.4f} to {steps[-1]['lm loss']:.4f}",
        flush=True,
    )
    return speed, peak


def compare(folder: Path, arguments: argparse.Namespace) -> None:
    config, peer = folder / "config.yaml", [sys.executable, str(HERE / "peer.py")]
    tokens = ROWS_A_STEP * arguments.tokens
    output_of(*peer, "make", folder)
    batches = output_of(arguments.trainer, "batches", config)
    (folder / "batches.jsonl").write_text(batches)
    output_of(arguments.trainer, "train", config)
    ours = parse((folder / "run/metrics.jsonl").read_text())
    if any(step["tokens"] != tokens for step in ours):
        raise SystemExit(f"A step did not have {tokens} tokens.")
    speed, peak = show("Temper", ours)

    theirs = parse(output_of(*peer, "train", folder))
    theirs = [step | {"tokens": tokens} for step in theirs]
    peer_speed, peer_peak = show("Transformers with PEFT", theirs)
    memory = f", in {peak / peer_peak:.0%} of the memory" if peer_peak else ""
    print(f"Temper has {speed / peer_speed:.2f} times the speed{memory}.")
    for metric, tolerance in TOLERANCES.items():
        gaps = [
            abs(ours[i][metric] / theirs[i][metric] - 1) for i in range(UNTIMED_STEPS)
        ]
        print(f"{metric} differs by {', '.join(f'{gap:.1e}' for gap in gaps)}.")
        if not all(gap <= tolerance for gap in gaps):
            raise SystemExit(f"That is more than {tolerance}.")


def train_on_short_rows(folder: Path, arguments: argparse.Namespace) -> None:
    tokens = arguments.tokens // 8
    output_of(
        arguments.trainer,
        "train",
        folder / "config.yaml",
        f"output_dir={folder / 'short'}",
        f"cutoff_len={tokens}",
        "micro_batch_size=1",
        f"global_batch_size={SHORT_ROWS_A_STEP}",
    )
    steps = parse((folder / "short/metrics.jsonl").read_text())
    show(f"Temper on rows of {tokens} tokens", steps)


def sample(folder: Path, arguments: argparse.Namespace) -> None:
    """A run of one token an answer is subtracted, for the time to start."""
    prompts = folder / "prompts.jsonl"
    prompts.write_text("".join(f'{{"prompt": "{i}"}}\n' for i in range(ANSWERS)))
    command = [arguments.trainer, "generate", str(folder / "run/run.yaml")]
    command += [f"prompts={prompts}", "temperature=1"]
    seconds, tokens = [], []
    for length in [1, arguments.tokens // 8]:
        start = time.monotonic()
        answers = parse(output_of(*command, f"max_new_tokens={length}"))
        seconds.append(time.monotonic() - start)
        tokens.append(sum(len(answer["generated_tokens"]) for answer in answers))
    speed = (tokens[1] - tokens[0]) / (seconds[1] - seconds[0])
    print(f"Temper sampling {ANSWERS} answers: {speed:,.0f} tokens/s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("--trainer", default="bazel-bin/tools/trainer")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--tokens", type=int, default=2048, help="of a row")
    parser.add_argument("--steps", type=int, default=8)
    arguments = parser.parse_args()
    if arguments.steps <= UNTIMED_STEPS:
        parser.error(f"--steps must be above {UNTIMED_STEPS}.")
    with tempfile.TemporaryDirectory() as folder:
        prepare(Path(folder), arguments)
        compare(Path(folder), arguments)
        if arguments.shape != "8B":
            train_on_short_rows(Path(folder), arguments)
            sample(Path(folder), arguments)


if __name__ == "__main__":
    main()
