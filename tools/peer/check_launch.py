"""A job under PyTorch's own torchrun must give the bits of a single rank."""

import socket
import sys
from functools import partial

import sample_data
from support import (
    FIXTURES,
    Case,
    Job,
    Json,
    parse_arguments,
    run_cases,
    write_jsonl,
)

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--no-python"]
# The two rendezvous differ in who hosts the store and how its port is chosen.
STANDALONE = ["--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]


def static_rendezvous() -> list[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    return ["--master-addr=127.0.0.1", f"--master-port={port}", "--nproc-per-node=3"]


def trajectory(job: Job) -> list[tuple[float, float]]:
    return [(step["lm loss"], step["grad-norm"]) for step in job.metrics()]


def weights(job: Job) -> bytes:
    [file] = job.output.glob("*.safetensors")
    return file.read_bytes()


def compare(options: list[str], settings: Json, case: Case) -> None:
    alone = case.job(
        train_dataset=write_jsonl(
            case.folder / "rows.jsonl", sample_data.conversations(11)
        ),
        max_steps=4,
        micro_batch_size=1,
        global_batch_size=5,
        dist_timeout=60,
        **settings,
    )
    launched = alone.but()
    alone.run("train")
    launched.run("train", launcher=TORCHRUN + options)
    case.expect("same losses and norms", trajectory(launched) == trajectory(alone))
    case.expect("same weights", weights(launched) == weights(alone))


def main() -> None:
    lora = {"name": "lora", "lora_dropout": 0.1}
    cases = {
        "two ranks, standalone": partial(
            compare, STANDALONE, {"model": FIXTURES / "llama", "peft_config": lora}
        ),
        "three ranks, static": partial(
            compare, static_rendezvous(), {"model": FIXTURES / "llama_tied"}
        ),
    }
    run_cases(cases, parse_arguments(__doc__, data=False))


if __name__ == "__main__":
    main()
