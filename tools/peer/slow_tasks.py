"""A real model learns tasks: by the tutorial's commands, by GRPO, and from a teacher."""

import json
import subprocess
import time
from functools import partial

from gguf_runners import llama_cpp, ollama
from support import REAL_MODEL, TRAINER, Case, parse_arguments, read_jsonl, run_cases

SEEDS = (1, 2, 3)


def temper(*words: object) -> str:
    line = [str(TRAINER), *map(str, words)]
    return subprocess.run(line, capture_output=True, text=True, check=True).stdout


def from_csv_to_ollama(case: Case) -> None:
    config, gguf = case.folder / "job.yaml", case.folder / "tickets.gguf"
    predictions = case.folder / "predictions.jsonl"
    config.write_text(
        temper(
            "init",
            f"model={REAL_MODEL}",
            "train_dataset=examples/data/tickets.csv",
            f"output_dir={case.folder / 'run'}",
        )
    )
    temper("train", config)
    before = json.loads(temper("eval", config, "adapter=none"))["exact_match"]
    after = json.loads(temper("eval", config, f"predictions={predictions}"))
    case.expect(
        f"exact match from {before} to {after['exact_match']}",
        before < 0.1 and after["exact_match"] > 0.9,
    )
    temper("export", config, f"gguf={gguf}")
    rows = read_jsonl(predictions)
    with llama_cpp(gguf) as server, ollama(case.folder / "Modelfile") as other:
        for name, ask in {"llama.cpp": server.ask, "Ollama": other.ask}.items():
            right = sum(ask(r["prompt"][-1]["content"]) == r["reference"] for r in rows)
            case.expect(f"{name} {right} of {len(rows)}", right > 0.9 * len(rows))


def grpo(seed: int, case: Case) -> None:
    start = time.monotonic()
    temper("grpo", "examples/grpo.yaml", f"seed={seed}", f"output_dir={case.folder}")
    seconds = time.monotonic() - start
    first, *steps = read_jsonl(case.folder / "metrics.jsonl")
    before, after = first["eval number"], steps[-1]["eval number"]
    case.expect(f"accuracy from {before} to {after}", after >= before + 0.3)
    case.expect(f"{seconds:.0f} s", seconds < 600)
    case.at_most("gap", max(step["logprob-gap"] for step in steps), 0)


def distill(case: Case) -> None:
    temper("distill", "examples/distill.yaml", f"output_dir={case.folder}")
    first, *_, last = read_jsonl(case.folder / "metrics.jsonl")
    before, after = first["eval loss"], last["eval loss"]
    case.expect(f"divergence from {before:.3f} to {after:.3f}", after < 0.9 * before)


if __name__ == "__main__":
    cases = {"csv": partial(from_csv_to_ollama), "distill": partial(distill)}
    cases |= {f"grpo {seed}": partial(grpo, seed) for seed in SEEDS}
    run_cases(cases, parse_arguments(__doc__, data=False))
