"""Models, losses and a training loop from Transformers, PEFT and PyTorch."""

import re
import warnings
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from peft import LoraConfig, PeftModel, get_peft_model
from support import NO_TARGET, Case, Job, Json, count_targets
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

# Higher rates amplify rounding until Transformers drifts from itself.
LEARNING_RATE = 1e-4
LOSS_TOLERANCE = 1e-4
NORM_TOLERANCE = 1e-3
# Adam turns the rounding of a gradient near zero into a whole step, so the
# weights agree less closely than the loss.
UPDATE_TOLERANCE = 1e-2

LANGUAGE_MODEL = re.compile(r"\.(language_model|text_model|lm_head|score)\.")

Tensors = dict[str, torch.Tensor]
# Gives the objective of a step's rows, and the metrics to compare by name.
Objective = Callable[[Any, list[Json]], tuple[torch.Tensor, dict[str, float]]]

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
warnings.filterwarnings("ignore", module="peft")


def auto_class_of(config: Any) -> Any:
    """Returns the class that loads the whole of a model that writes text."""
    multimodal = hasattr(config, "text_config")
    return AutoModelForImageTextToText if multimodal else AutoModelForCausalLM


def load_model(source: str | Path, auto_class: Any = None, **options: Any) -> Any:
    """Loads in fp32. Transformers would fill a missing tensor with noise."""
    auto_class = auto_class or auto_class_of(AutoConfig.from_pretrained(source))
    model, report = auto_class.from_pretrained(
        source, output_loading_info=True, **{"dtype": torch.float32} | options
    )
    if report["missing_keys"] or report["unexpected_keys"]:
        raise ValueError(f"{source} does not fit its architecture: {report}")
    # In evaluation mode bitsandbytes repacks weights for a bf16 kernel.
    return model.train()


def load_adapter(model: Any, folder: Path) -> Any:
    return PeftModel.from_pretrained(model, folder, is_trainable=True).train()


def add_random_adapter(model: Any, folder: Path, **options: Any) -> Any:
    """Adds and saves an adapter in which every tensor has left its initial value."""
    torch.manual_seed(0)
    defaults = {"task_type": "CAUSAL_LM", "target_modules": "all-linear"}
    model = get_peft_model(model, LoraConfig(**(defaults | options)))
    config = model.config.get_text_config()
    spread = 0.1 * config.initializer_range
    if config is not model.config:
        # Training on text leaves the LoRA of a vision tower as it started.
        for name, parameter in trainable(model).items():
            parameter.requires_grad = bool(LANGUAGE_MODEL.search(name))
    for parameter in trainable(model).values():
        parameter.data += spread * torch.randn_like(parameter)
    model.save_pretrained(folder)
    return model.train()


def continuing(adapter: Path) -> Json:
    """Returns the `peft_config` that starts from a saved adapter."""
    return {"name": "lora", "adapter_name_or_path": adapter}


def trainable(model: Any) -> Tensors:
    return {n: p for n, p in model.named_parameters() if p.requires_grad}


def snapshot(model: Any) -> Tensors:
    return {n: p.detach().clone() for n, p in trainable(model).items()}


def padded(rows: Sequence[Json]) -> Tensors:
    def stack(lists: Iterable[list[int]], padding: int) -> torch.Tensor:
        tensors = [torch.tensor(values) for values in lists]
        return torch.nn.utils.rnn.pad_sequence(tensors, True, padding)

    return {
        "input_ids": stack((row["input_ids"] for row in rows), 0),
        "attention_mask": stack(([1] * len(row["input_ids"]) for row in rows), 0),
        "labels": stack((row["labels"] for row in rows), NO_TARGET),
    }


def lm_objective(model: Any, rows: list[Json]) -> tuple[torch.Tensor, dict[str, float]]:
    if "longrope" in str(getattr(model.config, "rope_parameters", "")):
        # Transformers would treat every row of a batch as its longest.
        counts = torch.tensor([count_targets(row) for row in rows])
        losses = [model(**padded([row]), use_cache=False).loss for row in rows]
        loss = (torch.stack(losses) * counts).sum() / counts.sum()
    else:
        loss = model(**padded(rows), use_cache=False).loss
    return loss, {"lm loss": loss.item()}


def lm_loss(model: Any, rows: list[Json]) -> float:
    with torch.no_grad():
        return lm_objective(model, rows)[1]["lm loss"]


def adamw(
    parameters: Iterable[torch.Tensor],
    weight_decay: float = 0.01,
    lr: float = LEARNING_RATE,
    **options: Any,
) -> torch.optim.Optimizer:
    """Returns AdamW that decays matrices only."""
    tensors = list(parameters)
    groups: list[Json] = [
        {"params": [p for p in tensors if p.ndim > 1], "weight_decay": weight_decay},
        {"params": [p for p in tensors if p.ndim <= 1], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, lr=lr, fused=True, **options)


def train(
    model: Any,
    steps: list[list[Json]],
    objective: Objective = lm_objective,
    *,
    optimizers: Sequence[torch.optim.Optimizer] = (),
    scheduler: Any = None,
    max_grad_norm: float = 1.0,
) -> list[Json]:
    """Takes each step as one batch, and returns metrics under the trainer's names."""
    parameters = list(trainable(model).values())
    optimizers = optimizers or [adamw(parameters)]
    history = []
    for rows in steps:
        loss, metrics = objective(model, rows)
        torch.autograd.backward(loss)
        # A sum of millions of squares in fp32 is itself off by a part in 1,000.
        norm = total_norm(p.grad for p in parameters if p.grad is not None)
        if max_grad_norm:
            torch.nn.utils.clip_grads_with_norm_(parameters, max_grad_norm, norm)
        rate = optimizers[0].param_groups[0]["lr"]
        history.append(metrics | {"grad-norm": norm.item(), "learning-rate": rate})
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        if scheduler:
            scheduler.step()
    return history


def total_norm(tensors: Iterable[torch.Tensor]) -> torch.Tensor:
    row_norms = [torch.linalg.vector_norm(t, dim=-1).flatten() for t in tensors]
    norm: torch.Tensor = torch.linalg.vector_norm(torch.cat(row_norms).double())
    return norm


def compare_steps(
    case: Case, ours: list[Json], theirs: list[Json], tolerance: float = LOSS_TOLERANCE
) -> None:
    """Holds every metric of the reference against ours, at its worst step."""
    absent = theirs[0].keys() - ours[0].keys()
    if absent or len(ours) != len(theirs):
        case.expect(f"{len(theirs)} steps with {sorted(theirs[0])}", False)
        return
    for name in theirs[0]:
        got, want = (
            torch.tensor([float(step[name]) for step in run], dtype=torch.float64)
            for run in (ours, theirs)
        )
        scale, limit = {
            "grad-norm": (want, NORM_TOLERANCE),
            "learning-rate": (want.max(), 1e-6),
        }.get(name, (1.0, tolerance))
        case.at_most(name, ((got - want) / scale).abs().max().item(), limit)


def update_error(start: Tensors, ours: Tensors, theirs: Tensors) -> float:
    """Returns how far two runs ended apart, over how far the second moved."""
    with torch.no_grad():
        apart = total_norm(ours[name] - theirs[name] for name in start)
        moved = total_norm(theirs[name] - start[name] for name in start)
    return float(apart / moved)


def compare_weights(case: Case, start: Tensors, ours: Any, theirs: Any) -> None:
    """Holds the update of the tensors in `start` against the reference's."""
    got, want = dict(ours.named_parameters()), dict(theirs.named_parameters())
    case.at_most("update", update_error(start, got, want), UPDATE_TOLERANCE)


def load_result(job: Job, auto_class: Any = None) -> Any:
    """Loads what a finished job exported, be it an adapter or a model."""
    if (job.output / "adapter_config.json").exists():
        return load_adapter(load_model(job.settings["model"], auto_class), job.output)
    return load_model(job.output, auto_class)


def generate(
    model: Any, prompts: list[list[int]], new_tokens: int, **options: Any
) -> list[Json]:
    """Returns each prompt's greedy tokens, through the stop token, and logprobs."""
    batch = padded([{"input_ids": ids[::-1], "labels": []} for ids in prompts])
    output = model.generate(
        # Generation pads on the left.
        input_ids=batch["input_ids"].flip(1),
        attention_mask=batch["attention_mask"].flip(1),
        do_sample=False,
        max_new_tokens=new_tokens,
        output_logits=True,
        return_dict_in_generate=True,
        **options,
    )
    tokens = output.sequences[:, -len(output.logits) :]
    everything = torch.stack(output.logits, 1).log_softmax(-1)
    logprobs = everything.gather(2, tokens[..., None])[..., 0]
    stop = model.generation_config.eos_token_id
    answers = []
    for ids, scores in zip(tokens.tolist(), logprobs, strict=True):
        length = ids.index(stop) + 1 if stop in ids else len(ids)
        answers.append({"generated_tokens": ids[:length], "logprobs": scores[:length]})
    return answers
