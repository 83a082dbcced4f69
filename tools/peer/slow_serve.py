"""A minute of 64 clients on a real model, and the memory of a huge token limit."""

from benchmarks.process import measure_trainer
from serving import load
from support import REAL_MODEL, Case, parse_arguments, run_cases


def many_clients(case: Case) -> None:
    load(case.job(model=REAL_MODEL, bf16=True), 60, case)


def token_limit(case: Case) -> None:
    job = case.job(model=REAL_MODEL, message="What is the capital of Italy?")
    small, large = (
        measure_trainer(job.but(max_new_tokens=limit), "generate").peak_mib
        for limit in (64, 1_000_000)
    )
    case.expect(f"{small:.0f} MiB for 64, {large:.0f} for a million", large < small + 4)


if __name__ == "__main__":
    cases = {f.__name__: f for f in (token_limit, many_clients)}
    run_cases(cases, parse_arguments(__doc__, data=False))
