#!/usr/bin/env python3
"""Proves the CUDA build on a GPU, in two halves.

In a clone, with or without a GPU:
  tools/gpu/check.py pack dist/temper-gpu-check.tar.gz

On any machine with a driver, PyTorch 2.11 for CUDA 13 and Transformers:
  tar -xf temper-gpu-check.tar.gz
  python3 temper-gpu-check/tools/gpu/check.py run report.md

That takes under eight minutes, runs what matters most first, and goes on after a
failure. Without a GPU it runs what needs none, and says so.
"""

import argparse
import contextlib
import itertools
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
RUN_PARTS = 10
KERNEL_TESTS = "*GpuKernelsTest*:GpuRoundingTest*"
RUN_TESTS = "*GpuBuildTest*:*GpuRunsTest*:*GpuFamiliesTest*"
SHOWN_CHARACTERS = 6000
# These are about the speed or the bf16 instructions of a CPU.
# In the last two, rounding can change a sampled token, and so all later steps.
CPU_CASES = {"bf16", "int8", "timed", "distill", "grpo"}

Commands = dict[str, list[str]]


@dataclass(frozen=True)
class Result:
    name: str
    verdict: str
    seconds: float = 0
    output: str = ""


def attempt(name: str, command: list[str], deadline: float) -> Result:
    start = time.monotonic()
    if start >= deadline:
        return Result(name, "FAILED: no time was left")
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile() as log:
        child = subprocess.Popen(
            command,
            cwd=ROOT,
            env={**os.environ, "TEST_TMPDIR": scratch, "TMPDIR": scratch},
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            status = child.wait(deadline - start)
            verdict = "ok" if status == 0 else f"FAILED: exit status {status}"
        except subprocess.TimeoutExpired:
            verdict = "FAILED: out of time"
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
        log.seek(0)
        output = log.read().decode(errors="replace")
    for label, pattern in [
        ("tests passed", r"\[  PASSED  \] (\d+) test"),
        ("skipped", r"\[  SKIPPED \] (\d+) test"),
        ("runs left out", r"for want of GPUs: ([1-9]\d*)"),
    ]:
        if count := re.search(pattern, output):
            verdict += f", {count[1]} {label}"
    result = Result(name, verdict, time.monotonic() - start, output)
    print(f"{name}: {verdict}", flush=True)
    return result


def link_pytorch() -> tuple[str, list[str]]:
    """Points the programs at this Python's PyTorch. Returns its version and GPUs."""
    import torch

    wanted = (ROOT / "torch_version.txt").read_text().strip()
    if str(torch.__version__) != wanted:
        raise SystemExit(
            f"The bundle needs PyTorch {wanted}, but this Python has "
            f"{torch.__version__}. Install that build, or pack the bundle again with "
            "LIBTORCH_ROOT set to this one."
        )
    link = ROOT / "wheels"
    link.unlink(missing_ok=True)
    link.symlink_to(Path(torch.__file__).parents[1])
    count = torch.cuda.device_count()
    return torch.__version__, [torch.cuda.get_device_name(i) for i in range(count)]


def gpu_test(pattern: str) -> list[str]:
    return ["tools/gpu_test", "--gtest_brief=1", f"--gtest_filter={pattern}"]


def essential_tests() -> Commands:
    commands = {"kernels": gpu_test(KERNEL_TESTS)}
    for part in range(RUN_PARTS):
        share = ["env", f"GTEST_TOTAL_SHARDS={RUN_PARTS}", f"GTEST_SHARD_INDEX={part}"]
        commands[f"runs, part {part + 1}"] = share + gpu_test(RUN_TESTS)
    # Its ranks are threads, which a kernel loaded on first use could deadlock.
    eager = ["env", "CUDA_MODULE_LOADING=EAGER"]
    return commands | {"collectives": eager + gpu_test("*CollectivesTest*")}


def sanitizer_tests(sanitizer: str) -> Commands:
    commands = {}
    for tool in ["memcheck", "racecheck", "synccheck"]:
        # Without its cache, each tensor has bounds that the sanitizer knows.
        command = ["env", "PYTORCH_NO_CUDA_MEMORY_CACHING=1", sanitizer, "--tool", tool]
        command += ["--error-exitcode", "1", "--kernel-name", "kns=temper"]
        command += ["--report-api-errors", "no"] if tool == "memcheck" else []
        commands[f"kernels under {tool}"] = command + gpu_test(KERNEL_TESTS)
    return commands


def golden_cases(gpus: int) -> Commands:
    commands = {}
    for config in sorted(ROOT.glob("regression/cases/*/model_config.yaml")):
        case = config.parent.relative_to(ROOT)
        if case.name not in CPU_CASES:
            name = f"golden case {case.name}" + ("" if gpus else " (on the CPU)")
            command = ["regression/run_case", "tools/trainer", str(case)]
            commands[name] = command + ([f"--gpus={gpus}"] if gpus else [])
    return commands


def benchmark(shape: str, *options: str) -> Commands:
    script = [sys.executable, "tools/gpu/benchmark.py", "--trainer=tools/trainer"]
    return {f"benchmark {shape}": [*script, shape, *options]}


def phases(gpus: int, sanitizer: str | None) -> list[tuple[int, Commands]]:
    """Returns the commands that run together, and the second by which they must end."""
    if not gpus:
        tiny = benchmark("tiny", "--device=cpu", "--tokens=128")
        return [(120, essential_tests()), (220, tiny), (470, golden_cases(0))]
    sanitized = sanitizer_tests(sanitizer) if sanitizer else {}
    return [
        (120, essential_tests()),
        (220, benchmark("0.6B")),
        (330, sanitized | golden_cases(gpus)),
        (470, benchmark("8B")),
    ]


def write_report(path: Path, heading: str, results: list[Result]) -> None:
    lines = ["# Temper's GPU check", "", heading, ""]
    lines += ["| Step | Result | Seconds |", "|---|---|---|"]
    lines += [f"| {r.name} | {r.verdict} | {r.seconds:.0f} |" for r in results]
    for result in results:
        if "FAILED" in result.verdict or result.name.startswith("benchmark"):
            shown = result.output[-SHOWN_CHARACTERS:].strip()
            lines += ["", f"## {result.name}", "", "```", shown, "```"]
    partial = path.with_name(path.name + ".part")
    partial.write_text("\n".join(lines) + "\n", encoding="utf-8")
    partial.replace(path)


def run(report: Path, slowness: float) -> bool:
    if not (ROOT / "tools/gpu_test").exists():
        raise SystemExit("`run` belongs in an unpacked bundle. See --help.")
    start = time.monotonic()
    version, gpus = link_pytorch()
    heading = f"PyTorch {version}. GPUs: {', '.join(gpus) or 'none'}."
    print(heading, flush=True)
    # Golden values that hold ATen's own bits were recorded with another LibTorch.
    os.environ["TEMPER_PLATFORM"] = "pytorch-wheel"
    path = os.environ["PATH"] + ":/usr/local/cuda/bin"
    sanitizer = shutil.which("compute-sanitizer", path=path)
    results = []
    if not gpus or not sanitizer:
        lacking = "compute-sanitizer" if gpus else "GPU"
        results.append(Result("sanitizers", f"not run: there is no {lacking}"))
    # Each process takes about half a GiB of the GPU, and mostly waits for itself.
    with ThreadPoolExecutor(min(12, len(os.sched_getaffinity(0)))) as pool:
        for seconds, commands in phases(len(gpus), sanitizer):
            deadlines = itertools.repeat(start + slowness * seconds)
            results += pool.map(attempt, commands, commands.values(), deadlines)
            write_report(report, heading, results)
    failures = sum("FAILED" in result.verdict for result in results)
    print(f"{failures} failed, in {time.monotonic() - start:.0f} s. See {report}.")
    return failures == 0


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("half", choices=["pack", "run"])
    parser.add_argument("file", type=Path, help="the bundle or the report to write")
    parser.add_argument(
        "--slowness", type=float, default=1, help="multiplies the time limits of `run`"
    )
    arguments = parser.parse_args()
    if arguments.half == "pack":
        script = ROOT / "packaging/gpu_check.sh"
        os.execv(script, [script, arguments.file])
    if not run(arguments.file, arguments.slowness):
        sys.exit(1)


if __name__ == "__main__":
    main()
