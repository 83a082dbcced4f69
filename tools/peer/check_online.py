"""`grpo` and `distill` against TRL's trainers, which are given our samples."""

import json
import shutil
import sys
from functools import partial
from pathlib import Path
from typing import Any

import datasets
import reference
import sample_data
import sample_rewards
import torch
from support import (
    FIXTURES,
    NO_TARGET,
    Case,
    Job,
    Json,
    parse_arguments,
    read_jsonl,
    run_cases,
    write_jsonl,
)
from transformers import AutoTokenizer, PrinterCallback
from trl import DistillationConfig, DistillationTrainer, GRPOConfig, GRPOTrainer

PROMPTS = 2
STEPS = 4
TOLERANCE = 1e-5
# Our names of TRL's metrics.
METRICS = {
    "loss": "loss",
    "grad_norm": "grad-norm",
    "kl": "kl",
    "clip_ratio/region_mean": "clip-ratio",
    "cispo_clip_ratio": "clip-ratio",
    "reward": "reward",
    "reward_std": "reward-std",
    "frac_reward_zero_std": "zero-std-groups",
    "completions/mean_length": "completion-length",
    "completions/clipped_ratio": "truncated-completions",
}


def copy_with_stop_tokens(case: Case) -> Path:
    """A random model with one stop token would never end an answer."""
    folder = shutil.copytree(FIXTURES / "llama", case.folder / "model")
    (folder / "generation_config.json").write_text(
        json.dumps({"eos_token_id": [2, *range(100, 130)]})
    )
    return folder


def start(case: Case, rows: list[Json], lora: bool, **settings: Any) -> tuple[Job, Any]:
    job = case.job(
        model=copy_with_stop_tokens(case),
        train_dataset=write_jsonl(case.folder / "rows.jsonl", rows),
        global_batch_size=PROMPTS,
        micro_batch_size=2,
        max_steps=STEPS,
        shuffle=False,
        threads=1,
        **settings,
    )
    model = reference.load_model(job.settings["model"])
    if lora:
        model = reference.add_random_adapter(model, case.folder / "start")
        job = job.but(peft_config=reference.continuing(case.folder / "start"))
    return job, model


def make_trainer(
    trainer: Any, config: Any, job: Job, rows: list[Json], **arguments: Any
) -> Any:
    made = trainer(
        args=config(
            output_dir=job.folder / "trl",
            use_cpu=True,
            bf16=False,
            activation_checkpointing=False,
            shuffle_dataset=False,
            max_steps=STEPS,
            lr_scheduler_type="constant",
            weight_decay=0.01,
            logging_steps=1,
            save_strategy="no",
            disable_tqdm=True,
        ),
        train_dataset=datasets.Dataset.from_list(rows),
        processing_class=AutoTokenizer.from_pretrained(job.settings["model"]),
        **arguments,
    )
    made.remove_callback(PrinterCallback)
    return made


def compare_logs(case: Case, ours: list[Json], trainer: Any, names: list[str]) -> None:
    """A later iteration reports the samples' figures again here, but not in TRL."""
    theirs: list[Json] = []
    for entry in trainer.state.log_history:
        if "loss" in entry:
            logged = {METRICS[name]: entry[name] for name in names if name in entry}
            theirs.append((theirs[-1] if theirs else {}) | logged)
    reference.compare_steps(case, ours, theirs, TOLERANCE)


def scorer(function: Any, weight: float) -> Json:
    name = f"tools.peer.sample_rewards:{function.__name__}"
    command = [sys.executable, "-B", "examples/trl_reward.py", name]
    return {"name": "command", "command": command, "weight": weight}


def compare_grpo(
    options: Json, rewards: dict[Any, float], lora: bool, case: Case
) -> None:
    log = case.folder / "answers.jsonl"
    rows = [
        {"prompt": pair["prompt"], "log": str(log), "flat": index % 3 == 0}
        for index, pair in enumerate(sample_data.pairs(PROMPTS * STEPS))
    ]
    defaults: Json = {
        "num_generations": 4,
        "max_completion_length": 12,
        "num_iterations": 2,
        "temperature": 0.8,
        "epsilon": 0.05,
        "learning_rate": 1e-3 if lora else 2e-4,
    }
    options = defaults | options
    scorers = [
        scorer(*item) for item in (rewards | {sample_rewards.recorded: 1}).items()
    ]
    job, model = start(case, rows, lora, rewards=scorers, **options)
    ours = job.train("grpo")

    answers = iter(read_jsonl(log))
    config = partial(
        GRPOConfig,
        per_device_train_batch_size=PROMPTS * options["num_generations"],
        reward_weights=list(rewards.values()),
        **options,
    )
    trainer = make_trainer(
        GRPOTrainer, config, job, rows, model=model, reward_funcs=list(rewards)
    )
    trainer._generate_single_turn = lambda prompts, *_: (
        [next(answers)["ids"] for _ in prompts],
        None,
        None,
    )
    trainer.train()
    names = list(METRICS)
    if options.get("importance_sampling_level") == "sequence":
        # TRL counts clipped answers there, and we count their tokens.
        names.remove("clip_ratio/region_mean")
    compare_logs(case, ours, trainer, names)
    case.at_least("clipped", ours[1]["clip-ratio"], 0.01)
    case.at_most("gap", max(step["logprob-gap"] for step in ours), 0)


def compare_distill(beta: float, on_policy: bool, lora: bool, case: Case) -> None:
    pairs = list(sample_data.pairs(PROMPTS * STEPS))
    chats = [{"messages": pair["prompt"] + pair["chosen"]} for pair in pairs]
    # With one token to choose from, both sides sample the same answers.
    options = {"beta": beta, "temperature": 1.5, "top_k": 1, "learning_rate": 1e-4}
    options["max_completion_length"] = 12 if on_policy else 512
    teacher = FIXTURES / "qwen3"
    job, model = start(
        case, chats, lora, teacher_model=teacher, lmbda=int(on_policy), **options
    )
    ours = job.train("distill")
    trainer = make_trainer(
        DistillationTrainer,
        partial(DistillationConfig, per_device_train_batch_size=PROMPTS, **options),
        job,
        [{"prompt": pair["prompt"]} for pair in pairs],
        model=model,
        teacher_model=reference.load_model(teacher),
    )
    if not on_policy:
        steps = iter(job.steps())
        trainer._generate_single_turn = lambda *_: [
            [label for label in row["labels"] if label != NO_TARGET]
            for row in next(steps)
        ]
    trainer.train()
    compare_logs(case, ours, trainer, ["loss", "grad_norm"])


def main() -> None:
    arguments = parse_arguments(__doc__, data=False)
    datasets.disable_progress_bars()
    torch.set_num_threads(1)
    one = {sample_rewards.by_tokens: 1.0}
    two = one | {sample_rewards.sometimes: -0.5}
    flat = {sample_rewards.flat_for_some: 1.0}
    variants: dict[str, tuple[Json, dict[Any, float]]] = {
        "dapo": ({"epsilon_high": 0.1}, two),
        "grpo": ({"loss_type": "grpo", "beta": 0.1}, one),
        "dr_grpo": ({"loss_type": "dr_grpo", "scale_rewards": "none"}, flat),
        "cispo": ({"loss_type": "cispo", "epsilon_high": 1.05}, one),
        "gspo": (
            {"loss_type": "grpo", "importance_sampling_level": "sequence"}
            | {"epsilon": 0.005, "beta": 0.1},
            one,
        ),
        "masked": ({"mask_truncated_completions": True, "scale_rewards": "batch"}, one),
        "missing rewards": ({}, {sample_rewards.sometimes: 1.0}),
    }
    cases = {}
    for method, lora in {"lora": True, "full": False}.items():
        for name, variant in variants.items():
            cases[f"{name} {method}"] = partial(compare_grpo, *variant, lora)
        for beta in (0, 0.3, 1):
            for rows, on_policy in {"samples": True, "replies": False}.items():
                cases[f"distill {beta} on {rows} {method}"] = partial(
                    compare_distill, beta, on_policy, lora
                )
    run_cases(cases, arguments)


if __name__ == "__main__":
    main()
