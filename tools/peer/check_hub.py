"""Checks that the trainer and huggingface_hub each use what the other downloaded."""

import os
from pathlib import Path
from unittest import mock

import huggingface_hub
import sample_data
from huggingface_hub.utils import disable_progress_bars
from support import REAL_MODEL, Case, Job, parse_arguments, run_cases, write_jsonl

FILES = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]


def one_row(case: Case) -> Job:
    rows = write_jsonl(case.folder / "rows.jsonl", sample_data.conversations(1))
    return case.job(model=REAL_MODEL, train_dataset=rows)


def evaluate(job: Job, cache: Path, offline: bool) -> float:
    variables = {"HF_HUB_CACHE": str(cache), "HF_HUB_OFFLINE": str(int(offline))}
    with mock.patch.dict(os.environ, variables):
        return job.evaluate()


def download(cache: Path, offline: bool) -> list[Path]:
    """Returns the files that huggingface_hub finds or puts in the cache."""
    options = {"cache_dir": cache, "local_files_only": offline}
    return [
        Path(huggingface_hub.hf_hub_download(REAL_MODEL, name, **options))
        for name in FILES
    ]


def share_caches(case: Case) -> None:
    job = one_row(case)
    ours, theirs = case.folder / "ours", case.folder / "theirs"
    loss = evaluate(job, ours, offline=False)
    their_files = download(theirs, offline=False)

    case.expect("we read its cache", evaluate(job, theirs, offline=True) == loss)
    our_files = download(ours, offline=True)
    case.expect(
        "it reads ours, with the same paths and links",
        [(file.relative_to(ours), file.readlink()) for file in our_files]
        == [(file.relative_to(theirs), file.readlink()) for file in their_files],
    )
    scan = huggingface_hub.scan_cache_dir(ours)
    case.expect("its scan finds no fault", len(scan.repos) == 1 and not scan.warnings)
    written = [file.stat().st_mtime_ns for file in our_files]
    again = [file.stat().st_mtime_ns for file in download(ours, offline=False)]
    case.expect("it downloads nothing again", again == written)


if __name__ == "__main__":
    disable_progress_bars()
    run_cases({"shared cache": share_caches}, parse_arguments(__doc__, data=False))
