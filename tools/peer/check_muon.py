"""Muon against its formulas in fp32, and against PyTorch's own in bf16."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import reference
import sample_data
import torch
from support import FIXTURES, Case, Job, Json, parse_arguments, run_cases, write_jsonl

BASE = FIXTURES / "llama_tied"
DEFAULTS = {"wd": 0.1, "momentum": 0.95, "nesterov": True, "ns_steps": 5}

# Takes the matrices, the learning rate and our plugin's parameters.
MakeMuon = Callable[[list[torch.Tensor], float, Json], Any]


def orthogonalise(matrix: torch.Tensor, steps: int) -> torch.Tensor:
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T, steps).T
    x: torch.Tensor = matrix / (torch.linalg.matrix_norm(matrix) + 1e-7)
    for _ in range(steps):
        gram = x @ x.T
        x = 3.4445 * x + (-4.7750 * gram + 2.0315 * gram @ gram) @ x
    return x


class PlainMuon:
    def __init__(self, matrices: list[torch.Tensor], rate: float, options: Json):
        self.momenta = {matrix: torch.zeros_like(matrix) for matrix in matrices}
        self.rate = rate
        self.options = options

    def step(self) -> None:
        mu = self.options["momentum"]
        for matrix, momentum in self.momenta.items():
            assert matrix.grad is not None
            momentum.mul_(mu).add_(matrix.grad)
            ahead = matrix.grad + mu * momentum
            update = orthogonalise(
                ahead if self.options["nesterov"] else momentum,
                self.options["ns_steps"],
            )
            matrix.data *= 1 - self.rate * self.options["wd"]
            matrix.data -= 0.2 * self.rate * math.sqrt(max(matrix.shape)) * update

    def zero_grad(self) -> None:
        for matrix in self.momenta:
            matrix.grad = None


def torch_muon(matrices: list[torch.Tensor], rate: float, options: Json) -> Any:
    options = dict(options)
    return torch.optim.Muon(
        matrices,
        rate,
        weight_decay=options.pop("wd"),
        adjust_lr_fn="match_rms_adamw",
        **options,
    )


def make_job(case: Case, options: Json, rate: float, steps: int) -> Job:
    rows = sample_data.conversations(16)
    return case.job(
        model=BASE,
        train_dataset=write_jsonl(case.folder / "rows.jsonl", rows),
        optim_config={"name": "muon"} | options,
        learning_rate=rate,
        max_steps=steps,
        micro_batch_size=8,
    )


def layer_matrices(model: Any) -> reference.Tensors:
    return {
        name: parameter
        for name, parameter in model.named_parameters()
        if parameter.ndim == 2 and ".layers." in name
    }


def train_reference(
    job: Job, make_muon: MakeMuon, options: Json
) -> tuple[Any, list[Json]]:
    model, rate = reference.load_model(BASE), job.settings["learning_rate"]
    matrices, options = layer_matrices(model), DEFAULTS | options
    others = (p for name, p in model.named_parameters() if name not in matrices)
    optimizers = [
        reference.adamw(others, options["wd"], rate, betas=(0.9, 0.95)),
        make_muon(list(matrices.values()), rate, options),
    ]
    return model, reference.train(model, job.steps(), optimizers=optimizers)


def compare_update(make_muon: MakeMuon, tolerance: float, case: Case) -> None:
    # A high rate lifts the update well above the rounding of the weights.
    job = make_job(case, {}, rate=0.1, steps=1)
    job.train()
    start = layer_matrices(reference.load_model(BASE))
    ours = layer_matrices(reference.load_result(job))
    theirs = layer_matrices(train_reference(job, make_muon, {})[0])
    errors = [reference.update_error({n: w}, ours, theirs) for n, w in start.items()]
    case.at_most("worst matrix's update", torch.tensor(errors).max().item(), tolerance)


def compare_steps(options: Json, case: Case) -> None:
    job = make_job(case, options, reference.LEARNING_RATE, steps=5)
    model, theirs = train_reference(job, PlainMuon, options)
    reference.compare_steps(case, job.train(), theirs)
    start = reference.snapshot(reference.load_model(BASE))
    reference.compare_weights(case, start, reference.load_result(job), model)


def main() -> None:
    unusual = {"wd": 0.5, "momentum": 0.6, "nesterov": False, "ns_steps": 3}
    cases = {
        "one update, formulas": partial(compare_update, PlainMuon, 1e-4),
        "one update, PyTorch": partial(compare_update, torch_muon, 0.05),
        "five steps": partial(compare_steps, {}),
        "other parameters": partial(compare_steps, unusual),
    }
    run_cases(cases, parse_arguments(__doc__, data=False))


if __name__ == "__main__":
    main()
