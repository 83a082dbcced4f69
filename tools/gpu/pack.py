"""Packs the built programs and their inputs for a machine that has PyTorch."""

import re
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

MAX_BYTES = 60 << 20
PROGRAMS = ["tools/trainer", "tools/gpu_test", "regression/run_case"]
INPUTS = ["tools/gpu", "regression/cases", "models/testdata", "models/whisper/testdata"]
# What the peer needs beyond Transformers. Installed ones are preferred.
WHEELS = ["peft==0.22.0", "accelerate==1.15.0", "psutil==7.2.2"]
# `check.py run` makes `wheels` a link to the folder that holds PyTorch.
SEARCHED = ["lib", "wheels/torch/lib", "wheels/nvidia/cu13/lib"]


def output_of(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True).strip()


def environment(root: Path, name: str) -> Path:
    return Path(output_of(root / "third_party/install_env.sh", name))


def own_libraries(programs: list[Path]) -> list[Path]:
    """Returns what the programs load, less the system's and PyTorch's."""
    listing = output_of("env", "-u", "LD_LIBRARY_PATH", "ldd", *programs)
    by_name: dict[str, Path] = {}
    for name, path in re.findall(r"(\S+) => (/\S+)", listing):
        by_name.setdefault(name, Path(path))
    return [
        path
        for path in by_name.values()
        if not re.match(r"(/usr)?/lib", str(path))
        and not {"torch", "nvidia"} & set(path.parts)
    ]


def pack(root: Path, archive: Path) -> None:
    labels = ["//" + program.replace("/", ":") for program in PROGRAMS]
    bazel = [str(root / "tools/bazel"), "build", "--config=cuda"]
    subprocess.run([*bazel, *labels], cwd=root, check=True)
    built = [root / "bazel-bin" / program for program in PROGRAMS]
    strip = environment(root, "compiler") / "bin/x86_64-conda-linux-gnu-strip"
    patchelf = environment(root, "packaging") / "bin/patchelf"
    search_path = ":".join(f"$ORIGIN/../{folder}" for folder in SEARCHED)

    with tempfile.TemporaryDirectory() as scratch:
        stage = Path(scratch)
        skipped = shutil.ignore_patterns("__pycache__")
        for folder in INPUTS:
            shutil.copytree(root / folder, stage / folder, ignore=skipped)
        (stage / "lib").mkdir()
        copies = dict(zip(built, PROGRAMS, strict=True))
        copies |= {path: f"lib/{path.name}" for path in own_libraries(built)}
        for source, name in copies.items():
            output_of(strip, "--strip-unneeded", "-o", stage / name, source)
            output_of(
                patchelf, "--force-rpath", "--set-rpath", search_path, stage / name
            )
        pip = [str(environment(root, "cuda") / "bin/python"), "-m", "pip", "install"]
        options = [
            "--quiet",
            "--root-user-action=ignore",
            "--no-deps",
            "--no-compile",
            "--target",
        ]
        output_of(*pip, *options, stage / "python", *WHEELS)

        archive.parent.mkdir(parents=True, exist_ok=True)
        partial = archive.with_name(archive.name + ".part")
        with tarfile.open(partial, "w:gz", compresslevel=6) as tar:
            tar.add(stage, "temper-gpu-check")
    size = partial.stat().st_size
    if size > MAX_BYTES:
        partial.unlink()
        raise SystemExit(
            f"The bundle has {size >> 20} MiB, and may have {MAX_BYTES >> 20}."
        )
    partial.replace(archive)
    print(f"Wrote {archive} ({size >> 20} MiB).")
