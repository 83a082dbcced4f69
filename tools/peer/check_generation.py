"""Greedy tokens and their log-probabilities against Transformers."""

import random
from functools import partial
from pathlib import Path
from typing import Any

import reference
import sample_data
import torch
from support import (
    FIXTURES,
    REAL_MODEL,
    Case,
    Json,
    dense_fixtures,
    parse_arguments,
    read_jsonl,
    run_cases,
    write_jsonl,
)
from transformers import PreTrainedTokenizerFast

NEW_TOKENS = 32
LOGPROB_TOLERANCE = 1e-3
TOPICS = ["tides", "bread", "prime numbers", "the café in Zürich", "sorting in C++"]


def real_prompts() -> list[Json]:
    def ask(question: str) -> Json:
        return {"messages": [{"role": "user", "content": question}]}

    return [
        prompt
        for topic in TOPICS
        for prompt in (
            ask(f"Explain {topic} to a child."),
            ask(f"Write a poem about {topic}."),
            {"prompt": f"Three facts about {topic}:\n1."},
            {"prompt": f"The history of {topic} begins"},
        )
    ]


def tiny_prompts() -> list[Json]:
    """Some are shorter than a window or an original context, and some longer."""
    rng = random.Random(0)
    return [{"prompt": sample_data.text(rng, words)} for words in (1, 4, 30)]


def encode(tokenizer: Any, prompt: Json) -> list[int]:
    if "prompt" in prompt:
        return list(tokenizer(prompt["prompt"])["input_ids"])
    chat = tokenizer.apply_chat_template(prompt["messages"], add_generation_prompt=True)
    return list(chat["input_ids"])


def compare(
    source: str | Path, prompts: list[Json], case: Case, **options: Any
) -> None:
    job = case.job(model=source, max_new_tokens=NEW_TOKENS, **options)
    ours = job.results(
        "generate", prompts=write_jsonl(case.folder / "p.jsonl", prompts)
    )
    prompt_ids = [line["prompt_tokens"] for line in ours]
    model = reference.load_model(source).eval()
    # Under LongRoPE, Transformers' answers depend on the rest of their batch.
    batches = [[ids] for ids in prompt_ids] if source != REAL_MODEL else [prompt_ids]
    theirs = [
        a
        for ids in batches
        for a in reference.generate(model, ids, NEW_TOKENS, **options)
    ]

    pairs = list(zip(ours, theirs, strict=True))
    equal = sum(a["generated_tokens"] == b["generated_tokens"] for a, b in pairs)
    case.expect(f"{equal} of {len(prompts)} answers equal", equal == len(prompts))
    if case.missed:
        return
    errors = [torch.tensor(a["logprobs"]) - b["logprobs"] for a, b in pairs]
    case.at_most("logprobs", torch.cat(errors).abs().max().item(), LOGPROB_TOLERANCE)

    # By its own class: AutoTokenizer would impose Qwen's rules on the tiny one.
    tokenizer = PreTrainedTokenizerFast.from_pretrained(source)
    case.expect("prompts equal", prompt_ids == [encode(tokenizer, p) for p in prompts])
    texts = tokenizer.batch_decode(
        [line["generated_tokens"] for line in theirs], skip_special_tokens=True
    )
    case.expect("texts equal", texts == [line["generated_text"] for line in ours])


def main() -> None:
    arguments = parse_arguments(__doc__)
    cases = {
        fixture.name: partial(compare, fixture, tiny_prompts())
        for fixture in dense_fixtures()
    }
    cases["repetition_penalty"] = partial(
        compare, FIXTURES / "llama", tiny_prompts(), repetition_penalty=1.5
    )
    cases["SmolLM2"] = partial(compare, REAL_MODEL, real_prompts())
    for path in arguments.data:
        cases[str(path)] = partial(compare, REAL_MODEL, read_jsonl(path))
    run_cases(cases, arguments)


if __name__ == "__main__":
    main()
