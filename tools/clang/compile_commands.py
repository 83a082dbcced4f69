#!/usr/bin/env python3
"""Writes compile_commands.json, for clangd and other editors' tools."""

import json
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
INCLUDE_OPTIONS = ("-iquote", "-isystem")


def output_of(*command: str | Path, check: bool = True) -> str:
    result = subprocess.run(
        command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=check
    )
    return result.stdout.strip()


def environment(name: str) -> Path:
    """Returns the folder of a pinned environment, installing it if need be."""
    return Path(output_of(ROOT / "third_party/install_env.sh", name))


def output_base() -> Path:
    """Returns Bazel's folder for this clone, which holds external/."""
    link = ROOT / "bazel-out"
    if not link.exists():
        sys.exit("error: build first, with `tools/bazel build //...`.")
    return link.resolve().parents[2]


def standard_library_flags() -> list[str]:
    """Returns what makes Clang read the headers of the GCC that we build with."""
    compiler = environment("compiler")
    [gcc] = compiler.glob("lib/gcc/x86_64-conda-linux-gnu/*")
    sysroot = compiler / "x86_64-conda-linux-gnu/sysroot"
    return [f"--sysroot={sysroot}", f"--gcc-install-dir={gcc}"]


def parsing_flags(arguments: Sequence[str]) -> Iterator[str]:
    """Yields those of GCC's arguments that decide what a source means."""
    for option, value in zip(arguments, arguments[1:], strict=False):
        if option in INCLUDE_OPTIONS and value.startswith("external/"):
            yield f"{option}{output_base()}/{value}"
        elif option in INCLUDE_OPTIONS and "/external/" not in value:
            yield option + value
        elif re.match(r"-std=|-I|-D(?!_|NDEBUG)", option):
            yield option


def compile_flags(
    targets: Sequence[str], config: str | None = None
) -> dict[str, list[str]]:
    """Returns Clang's flags for each source of `targets`, to be run from ROOT.

    Bazel reports a target that it cannot analyse, and its sources are left out.
    """
    query = f"mnemonic(CppCompile, {' + '.join(targets)})"
    options = ["--output=jsonproto", "--noinclude_artifacts", "--keep_going"]
    options += ["--noshow_progress", "--ui_event_filters=-info", "--show_result=0"]
    options += [f"--config={config}"] if config else []
    graph = output_of(ROOT / "tools/bazel", "aquery", query, *options, check=False)
    if not graph:
        sys.exit("error: Bazel could not list the compile commands.")
    common = standard_library_flags()
    flags = {}
    for action in json.loads(graph).get("actions", []):
        arguments = action["arguments"]
        source = arguments[arguments.index("-c") + 1]
        if not source.startswith(("bazel-out/", "external/")):
            flags[source] = [*common, *parsing_flags(arguments)]
    return flags


def main() -> None:
    flags = compile_flags(["//..."])
    entries = [
        {
            "directory": str(ROOT),
            "file": source,
            "arguments": ["clang++", *flags[source], "-c", source],
        }
        for source in sorted(flags)
    ]
    (ROOT / "compile_commands.json").write_text(json.dumps(entries, indent=1))
    print(f"Wrote compile_commands.json for {len(entries)} sources.")


if __name__ == "__main__":
    main()
