"""Sampling answers to several prompts at once. The contestants take turns."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

from support import Job, Json, write_jsonl

from benchmarks.process import Usage, measure, measure_peer, measure_trainer
from benchmarks.report import spread

# The prompts have equal lengths, and share at most their first token.
PROMPT = (
    "{:02d}. Here is a very long story about a lighthouse keeper. Chapter one. It was"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--answers", type=int, default=1, help="at once")
    add("--new-tokens", type=int, default=128, help="in each answer, at most")
    add("--repeats", type=int, default=3, help="runs a contestant")
    add("--gguf", type=Path, help="the model at 16 bits, for llama.cpp")
    add("--llama-python", help="a Python that has llama-cpp-python, for llama.cpp")


def figures(usage: Usage, tokens: int, seconds: float) -> Json:
    return {
        "tokens/s": tokens / seconds,
        "tokens/s with start-up": tokens / usage.seconds,
        "peak MiB": usage.peak_mib,
    }


def temper(
    job: Job, texts: list[str], _: argparse.Namespace, **settings: object
) -> Json:
    job = job.but(**settings)
    # The first process after another contestant starts slowly, which would be taken
    # off the next one's time.
    brief = job.but(prompt="a", max_new_tokens=1)
    start_up = min(measure_trainer(brief, "generate").seconds for _ in range(2))
    prompts = write_jsonl(job.folder / "p.jsonl", [{"prompt": text} for text in texts])
    usage = measure_trainer(job.but(prompts=prompts), "generate")
    tokens = sum(len(line["generated_tokens"]) for line in usage.results)
    return figures(usage, tokens, usage.seconds - start_up)


def transformers(job: Job, texts: list[str], _: argparse.Namespace, bf16: bool) -> Json:
    usage = measure_peer(job.but(texts=texts, bf16=bf16), "peer_generation", tuned=True)
    return figures(usage, **usage.results[0])


def llama_cpp(
    job: Job, texts: list[str], arguments: argparse.Namespace, flash: int
) -> Json:
    if not (arguments.gguf and arguments.llama_python):
        raise SystemExit("llama.cpp needs --gguf and --llama-python.")
    [line] = job.results("generate", prompt=texts[0], max_new_tokens=1)
    length = len(line["prompt_tokens"])
    job = job.but(texts=texts, gguf=arguments.gguf, prompt_tokens=length, flash=flash)
    script = Path(__file__).with_name("peer_llama.py")
    usage = measure(
        job, [arguments.llama_python, str(script), str(job.write_config())], {}
    )
    return figures(usage, **usage.results[0])


CONTESTANTS: dict[str, Callable[[Job, list[str], argparse.Namespace], Json]] = {
    "temper": temper,
    "temper-fp32": partial(temper, bf16=False),
    "temper-4bit": partial(temper, quant_config="bnb"),
    "transformers": partial(transformers, bf16=False),
    "transformers-bf16": partial(transformers, bf16=True),
    "llama.cpp": partial(llama_cpp, flash=0),
    "llama.cpp-flash": partial(llama_cpp, flash=1),
}
DEFAULT_CONTESTANTS = ["temper", "transformers"]


def run(job: Job, arguments: argparse.Namespace) -> Json:
    job = job.but(max_new_tokens=arguments.new_tokens, temperature=1)
    # Fetches the model and brings it into the page cache.
    job.run("generate", prompt="a", max_new_tokens=1)
    texts = [PROMPT.format(i) for i in range(arguments.answers)]
    rounds = [
        {name: CONTESTANTS[name](job, texts, arguments) for name in arguments.run}
        for _ in range(arguments.repeats)
    ]
    return {
        "contestants": {
            name: {key: spread(one[name][key] for one in rounds) for key in first}
            for name, first in rounds[0].items()
        }
    }
