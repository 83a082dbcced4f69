"""Input past each limit of docs/limits.md must be refused soon, in 2 GiB.

Each case gives the trainer one file that is built to cost time or memory.
"""

import functools
import gzip
import itertools
import json
import resource
import shutil
import struct
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import soundfile
from support import FIXTURES, Case, Json, parse_arguments, run_cases, write_jsonl

MIB = 1 << 20
MEMORY_BYTES = 2048 * MIB
# Of the processor, the trainer's start included. It is stopped at twice that.
SECONDS = 3
WHISPER = Path("models/whisper/testdata/tiny")
CHAT = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]

# Makes the input in a folder, and returns the settings that name it.
Input = Callable[[Path], Json]


def data(name: str, content: Callable[[], bytes], times: int = 1) -> Input:
    def make(folder: Path) -> Json:
        with (folder / name).open("wb") as file:
            file.writelines(itertools.repeat(content(), times))
        return {"train_dataset": folder / name}

    return make


def table(name: str, column: Callable[[], Any]) -> Input:
    def make(folder: Path) -> Json:
        rows = pa.table({"text": column()})
        if name.endswith(".parquet"):
            pa.parquet.write_table(
                rows, folder / name, compression="zstd", store_schema=False
            )
        else:
            pa.feather.write_feather(rows, folder / name, compression="zstd")
        return {"train_dataset": folder / name}

    return make


def model_file(name: str, content: Callable[[], bytes]) -> Input:
    def make(folder: Path) -> Json:
        model = shutil.copytree(FIXTURES / "llama", folder / "model")
        (model / name).write_bytes(content())
        return {"model": model}

    return make


def tokenizer(key: str, value: Any, text: str = "a" * 4000) -> Input:
    def content() -> bytes:
        sound = json.loads((FIXTURES / "llama/tokenizer.json").read_text())
        return json.dumps(sound | {key: value}).encode()

    rows = data("a.txt", text.encode)
    return lambda folder: rows(folder) | model_file("tokenizer.json", content)(folder)


def split(regex: str) -> Json:
    return {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": regex}}


def template(source: str) -> Input:
    return model_file("chat_template.jinja", source.encode)


def forever(expression: str) -> Input:
    """Returns a template that evaluates `expression` 10^10 times."""
    return template(
        "{% set s = 'a' * 999999 %}{% set half = s[500000:] ~ 'b' %}"
        "{% set r = range(99999) %}{% for i in r %}{% for j in r %}"
        f"{{% if {expression} %}}{{% endif %}}{{% endfor %}}{{% endfor %}}"
    )


def speech(pattern: str) -> Input:
    return lambda _: {"model": WHISPER, "train_dataset": {"manifest_filepath": pattern}}


def silence(folder: Path) -> Json:
    """Two hours of audio, of which the manifest admits one second."""
    with soundfile.SoundFile(folder / "a.flac", "w", 8000, 1) as file:
        file.buffer_write(bytes(2 * 8000 * 7200), dtype="int16")
    clip = {"audio_filepath": "a.flac", "duration": 1, "text": "Hi", "lang": "en"}
    return speech(str(write_jsonl(folder / "a.jsonl", [clip])))(folder)


def aliases() -> bytes:
    lines = [f"k{i}: &k{i} [{f'*k{i - 1},' * 9}]" for i in range(1, 20)]
    return "\n".join(["k0: &k0 x", *lines]).encode()


def repeated(text: str, rows: int) -> Any:
    return pa.DictionaryArray.from_arrays(pa.array([0] * rows), [text])


def header(text: bytes) -> bytes:
    return struct.pack("<Q", len(text)) + text


DOUBLING = {"type": "Replace", "pattern": {"String": "a"}, "content": "aa"}

# Each input, and a part of its refusal.
INPUTS: dict[str, tuple[Input, str]] = {
    "line of text": (data("a.txt", lambda: b"a" * MIB, 65), "64.0 MiB"),
    "row of JSON": (data("a.jsonl", lambda: b'{"text": "' * 104858, 65), "a.jsonl:1"),
    "row of CSV": (data("a.csv", lambda: b'text\n"' + b"a\n" * 33 * MIB), "64.0 MiB"),
    "cells of CSV": (data("a.csv", lambda: b"text" + b"," * 60 * MIB), "100,000"),
    "nesting of JSON": (data("a.json", lambda: b'{"a":' + b"[" * MIB), "200"),
    "values of JSON": (
        data("a.json", lambda: b'{"text":[' + b"{}," * 20 * MIB + b"0]}"),
        "values",
    ),
    "gzip": (data("a.json.gz", lambda: gzip.compress(b" " * MIB), 4096), "500 times"),
    "zstd": (
        data("a.json.zst", lambda: pa.compress(b" " * MIB, "zstd", asbytes=True), 4096),
        "500 times",
    ),
    "Parquet, a long row": (table("a.parquet", lambda: ["a" * 80 * MIB]), "64.0 MiB"),
    "Parquet, repeats": (
        table("a.parquet", lambda: repeated("a " * 2 * MIB, 4096)),
        "Parquet",
    ),
    "Parquet, many rows": (
        table("a.parquet", lambda: repeated(" " * 20_000, 200_000)),
        "500 times",
    ),
    "Arrow, repeats": (
        table(
            "a.arrow",
            lambda: pa.ListArray.from_arrays([0, 4096], repeated("a" * MIB, 4096)),
        ),
        "64.0 MiB",
    ),
    "YAML aliases": (data("a.yaml", aliases), "aliases expanded"),
    "YAML values": (data("a.yaml", lambda: b"[" + b"1," * 8_000_000), "1,000,000"),
    "YAML nesting": (data("a.yaml", lambda: b"- " * 8 * MIB), "64 levels"),
    "YAML size": (data("a.yaml", lambda: b"a" * MIB, 17), "16.0 MiB"),
    "header size": (
        model_file("model.safetensors", lambda: header(b"{" + b" " * 100_000_000)),
        "header",
    ),
    "header values": (
        model_file("model.safetensors", lambda: header(b'{"a":[' + b"0," * 45 * MIB)),
        "values",
    ),
    "config.json": (
        model_file("config.json", lambda: b"[" + b"{}," * 60 * MIB),
        "values",
    ),
    "tokenizer, keys": (
        tokenizer("normalizer", dict.fromkeys(range(200_000), 0)),
        "keys",
    ),
    "tokenizer, steps": (
        tokenizer(
            "normalizer",
            {"type": "Sequence", "normalizers": [DOUBLING | {"content": "a"}] * 9999},
        ),
        "steps",
    ),
    "tokenizer, growth": (
        tokenizer("normalizer", {"type": "Sequence", "normalizers": [DOUBLING] * 30}),
        "times",
    ),
    "tokenizer, added token": (
        tokenizer("added_tokens", [{"content": "a" * MIB + "b"}], "a" * MIB),
        "added_tokens",
    ),
    "regex, one match": (tokenizer("pre_tokenizer", split("(a+)+[bc]")), "split"),
    "regex, many matches": (
        tokenizer("pre_tokenizer", split("(a+)+[bc]|."), ("a" * 19 + " ") * 9999),
        "split",
    ),
    "template size": (template("a" * 2 * MIB), "1.0 MiB"),
    "template nesting": (
        template("{{ " + "(" * 9999 + ")" * 9999 + " }}"),
        "200 levels",
    ),
    "template output": (template("{{ 'a' * 9999 * 9999 }}"), "rendering"),
    "template steps": (forever("i < j"), "steps"),
    "template ranges": (forever("range(99999)"), "rendering"),
    "template search": (forever("half in s"), "rendering"),
    "template split": (forever("s.rsplit(half)"), "rendering"),
    "template strip": (forever("s.strip('b' * 99999 ~ 'a')"), "rendering"),
    "template case": (forever("s | title"), "rendering"),
    "template index": (forever("s[-1]"), "rendering"),
    "template affixes": (forever("half.startswith((s[499999:],) * 9999)"), "rendering"),
    "template lengths": (forever("([s] * 99999) | map('length')"), "rendering"),
    "template printing": (forever("[s] | string"), "rendering"),
    "template names": (
        template("".join(f"{{% set a{i}={i} %}}" for i in range(45000)) + "{{ 1/0 }}"),
        "steps",
    ),
    "pattern, paths": (speech("a_{0..9999}_{0..9999}.json"), "paths"),
    "pattern, bytes": (speech("a_{0..999998}" + "a" * 4000), "paths"),
    "pattern, groups": (speech("a_{0..99999}" + "{1..1}" * 600), "paths"),
    "audio": (silence, "7200.00 s"),
}


def set_limits() -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (2 * SECONDS, 2 * SECONDS))


def processor_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def refuse(make: Input, words: str, case: Case) -> None:
    rows = write_jsonl(case.folder / "chat.jsonl", [{"messages": CHAT}])
    sound = {"model": FIXTURES / "llama", "train_dataset": rows}
    job = case.job(**sound | make(case.folder), max_steps=1, threads=1)
    start = processor_seconds()
    result = subprocess.run(
        job.command_line("train"),
        capture_output=True,
        text=True,
        errors="replace",
        preexec_fn=set_limits,
        check=False,
    )
    case.at_most("seconds", processor_seconds() - start, SECONDS)
    refused = result.returncode in (1, 2) and words in result.stderr
    ending = result.stderr.strip()[-150:]
    case.expect(f"exit {result.returncode}: {ending}", refused)


if __name__ == "__main__":
    run_cases(
        {name: functools.partial(refuse, *row) for name, row in INPUTS.items()},
        parse_arguments(__doc__, data=False),
    )
