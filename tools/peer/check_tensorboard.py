"""TensorBoard's own reader must get the values of metrics.jsonl."""

import shutil
import struct
from functools import partial

import sample_data
from support import FIXTURES, Case, Job, parse_arguments, run_cases, write_jsonl
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

Curves = dict[str, list[tuple[int, float]]]
STEPS = 7


def logged(job: Job) -> Curves:
    """Returns metrics.jsonl in fp32, which is all that an event holds."""
    curves: Curves = {}
    for line in job.metrics():
        step = line.pop("step")
        for name, value in line.items():
            [single] = struct.unpack("f", struct.pack("f", value))
            curves.setdefault(name, []).append((step, single))
    return curves


def shown(job: Job) -> Curves:
    reader = EventAccumulator(str(job.output / "tensorboard")).Reload()
    return {
        name: [(event.step, event.value) for event in reader.Scalars(name)]
        for name in reader.Tags()["scalars"]
    }


def compare(resume: bool, case: Case) -> None:
    rows = write_jsonl(case.folder / "rows.jsonl", sample_data.conversations(6))
    job = case.job(
        model=FIXTURES / "llama",
        train_dataset=rows,
        eval_dataset=rows,
        mtp_num_layers=1,
        max_steps=STEPS,
        eval_steps=2,
        save_steps=3,
    )
    job.run("train")
    if resume:
        # Steps 4 to 7 run again, and must each be shown once, with the new time.
        shutil.rmtree(job.output / "checkpoint-6")
        (job.output / "finished.json").unlink()
        job.run("train", resume_from_checkpoint="auto")
    want, got = logged(job), shown(job)
    case.expect(f"{STEPS} steps", len(want["lm loss"]) == STEPS)
    differing = [name for name in want | got if want.get(name) != got.get(name)]
    case.expect(f"{len(want)} metrics equal {differing or ''}".strip(), not differing)


def main() -> None:
    cases = {"unbroken": partial(compare, False), "resumed": partial(compare, True)}
    run_cases(cases, parse_arguments(__doc__, data=False))


if __name__ == "__main__":
    main()
