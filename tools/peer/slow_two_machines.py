"""A job across two network namespaces must give the bits of a single rank, and
must end on both sides, with a clear error, when their link is cut.

The script makes its own namespaces, which have no way out and end with it. It
needs `unshare`, `nsenter`, `ip`, and a kernel that allows user namespaces.
"""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import sample_data
from check_launch import trajectory, weights
from support import FIXTURES, Case, Job, parse_arguments, run_cases, write_jsonl

INSIDE = "TEMPER_IN_OWN_NAMESPACE"
# Of a block that is reserved for documentation.
ADDRESSES = ["192.0.2.1", "192.0.2.2"]
LIMIT_SECONDS = 60


@dataclass(frozen=True)
class Machine:
    """A network namespace, named by a process that lives in it."""

    holder: int

    def enter(self) -> list[str]:
        return ["nsenter", f"--target={self.holder}", "--net"]

    def ip(self, words: str) -> None:
        subprocess.run([*self.enter(), "ip", *words.split()], check=True)


@dataclass(frozen=True)
class Node:
    """The trainer on one machine."""

    process: subprocess.Popen[bytes]
    log: Path


def wait_until(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.1)
    return True


@contextmanager
def new_machine() -> Iterator[Machine]:
    # It says when its namespace is ready, and ends when its input closes.
    command = ["unshare", "--net", "sh", "-c", "echo; exec cat"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe) as holder:
        if holder.stdout is None or not holder.stdout.readline():
            raise SystemExit("This machine refuses a network namespace.")
        yield Machine(holder.pid)


@contextmanager
def running(job: Job) -> Iterator[tuple[list[Machine], list[Node]]]:
    """Starts `job` on two linked machines, with two ranks on each."""
    with ExitStack() as stack:
        machines = [stack.enter_context(new_machine()) for _ in ADDRESSES]
        machines[0].ip(
            f"link add wire type veth peer name wire netns {machines[1].holder}"
        )
        command = job.command_line("train", nproc_per_node=2)
        nodes = []
        for index, machine in enumerate(machines):
            machine.ip(f"address add {ADDRESSES[index]}/24 dev wire")
            machine.ip("link set wire up")
            machine.ip("link set lo up")
            log = job.folder / f"node{index}.log"
            process = subprocess.Popen(
                machine.enter() + command,
                stderr=stack.enter_context(log.open("w")),
                env={
                    "PATH": os.environ["PATH"],
                    "NNODES": "2",
                    "NODE_RANK": str(index),
                    "MASTER_ADDR": ADDRESSES[0],
                    "MASTER_PORT": "29500",
                },
            )
            stack.callback(process.wait)
            stack.callback(process.kill)
            nodes.append(Node(process, log))
        yield machines, nodes


def expect_exits(case: Case, nodes: list[Node], status: int) -> None:
    wait_until(lambda: all(n.process.poll() is not None for n in nodes), LIMIT_SECONDS)
    exits = [node.process.poll() for node in nodes]
    case.expect(f"exits {exits} within {LIMIT_SECONDS} s", exits == [status] * 2)
    if case.missed:
        print(*(node.log.read_text() for node in nodes), file=sys.stderr)


def small_job(case: Case, steps: int) -> Job:
    rows = write_jsonl(case.folder / "rows.jsonl", sample_data.conversations(11))
    return case.job(
        model=FIXTURES / "llama",
        train_dataset=rows,
        max_steps=steps,
        micro_batch_size=1,
        global_batch_size=5,
        threads=1,
    )


def same_bits(case: Case) -> None:
    alone = small_job(case, steps=4)
    alone.run("train")
    spread = alone.but()
    with running(spread) as (_, nodes):
        expect_exits(case, nodes, 0)
    if not case.missed:
        case.expect("same losses and norms", trajectory(spread) == trajectory(alone))
        case.expect("same weights", weights(spread) == weights(alone))


def cut_link(case: Case) -> None:
    job = small_job(case, steps=1_000_000)
    metrics = job.output / "metrics.jsonl"
    with running(job) as (machines, nodes):
        trains = wait_until(
            lambda: metrics.exists() and metrics.stat().st_size > 0, LIMIT_SECONDS
        )
        case.expect("trains", trains)
        machines[1].ip("link set wire down")
        cut = time.monotonic()
        expect_exits(case, nodes, 1)
        case.at_most("seconds", time.monotonic() - cut, LIMIT_SECONDS)
        for node, lost in zip(nodes, ["ranks 2-3", "rank 0"], strict=True):
            cause = f"error: {lost}: no heartbeat"
            case.expect(f"'{cause}'", cause in node.log.read_text())


def main() -> None:
    arguments = parse_arguments(__doc__, data=False)
    if INSIDE not in os.environ:
        # As root of a user namespace, it needs no privilege on the real machine.
        os.environ[INSIDE] = "1"
        unshare = ["unshare", "--user", "--map-root-user", "--net"]
        os.execvp(unshare[0], [*unshare, sys.executable, *sys.argv])
    run_cases({"same bits": same_bits, "cut link": cut_link}, arguments)


if __name__ == "__main__":
    main()
