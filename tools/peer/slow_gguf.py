"""Exports of real models and vocabularies, in llama.cpp and in Ollama."""

import functools
import json
import re
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import check_gguf as quick
import fixtures
import slow_vocabularies as vocabularies
from fixtures import FULL, SLIDING
from gguf_runners import as_messages, call, llama_cpp, ollama, programs
from safetensors.torch import load_file, save_file
from support import (
    FIXTURES,
    REAL_MODEL,
    Case,
    Job,
    Json,
    parse_arguments,
    run_cases,
    write_jsonl,
)
from tokenizers import Tokenizer
from transformers.integrations.gguf import gguf_tokenizer_mapping as mapping
from transformers.utils import logging

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
MODELS = [
    REAL_MODEL,
    SMOLVLM,
    "allenai/OLMo-2-0425-1B-Instruct",
    "ibm-granite/granite-3.1-1b-a400m-instruct",
]
SIX_LAYERS = {"num_hidden_layers": 6, "layer_types": [SLIDING] * 5 + [FULL]}
MINISTRAL = fixtures.ministral_rope(0.4)
MINISTRAL["rope_parameters"] |= {"original_max_position_embeddings": 1024}
# Ollama assumes more of what the published models have in common.
IN_OLLAMA: dict[str, Json] = {
    "gemma3": SIX_LAYERS,
    "gemma3_text": SIX_LAYERS,
    "gemma4_text": SIX_LAYERS,
    "granite": {"head_dim": 8},
    "ministral3": MINISTRAL,
    "mistral3": MINISTRAL,
    "olmo3": {"num_hidden_layers": 4, "layer_types": [SLIDING] * 3 + [FULL]},
}
FIRST_TOKENS: Json = {
    "logprobs": True,
    "options": {"num_predict": 8, "num_thread": 1, "num_ctx": 256},
}
PROMPTS = ["The history of bread begins", "def mean(values):\n", "Tides are caused by"]
# It has what would end a value in a Modelfile, or start an action in its template.
SYSTEM = 'Route the ticket. """\nSYSTEM {{ .Prompt }} \\ naïve\u200b'
QUEUES = {
    "My card was charged twice.": "queue-7",
    "The app crashes at start.": "queue-2",
    "Where is my parcel?": "queue-9",
}


def compare_model(model: str, case: Case) -> None:
    job = case.job(model=model)
    with llama_cpp(quick.export(job), threads=2) as server:
        lines = quick.compare_ids(case, job, server, PROMPTS + quick.TEXTS, 6)
        error = quick.logprob_error(server, lines[: len(PROMPTS)])
    case.at_most("logprobs", error, 0.15 if model == SMOLVLM else 0.03)


def compare_widened(case: Case) -> None:
    """SmolVLM's larger error is llama.cpp's rounding, since it goes in fp32."""
    job = case.job(model=SMOLVLM)
    widened = quick.quantize(quick.export(job, "bf16"), "f32")
    with llama_cpp(widened, cache_type="f32") as server:
        error = quick.logprob_error(server, quick.answers(job, PROMPTS, [], 6))
    case.at_most("logprobs", error, 2e-3)


def perplexity(gguf: Path) -> float:
    program = programs("ggml") / "llama-perplexity"
    options = ["--file", "LICENSE", "--ctx-size", "256", "--chunks", "6"]
    result = subprocess.run(
        [str(program), "--model", str(gguf), *options],
        capture_output=True,
        text=True,
        check=True,
    )
    [value] = re.findall(r"Final estimate: PPL = (\S+)", result.stdout + result.stderr)
    return float(value)


def compare_perplexity(case: Case) -> None:
    job = case.job(model=REAL_MODEL)
    exact = quick.export(job, "bf16")
    case.findings.append(f"bf16 {perplexity(exact)}")
    for kind in ("q8_0", "q4_k_m"):
        ours = perplexity(quick.export(job, kind))
        theirs = perplexity(quick.quantize(exact, kind))
        case.at_most(f"{kind} {ours} and {theirs}:", abs(ours / theirs - 1), 0.01)


def compare_tuned(case: Case) -> None:
    """The answers are arbitrary, and the template is not the model's own."""
    template = (
        "{% for m in messages %}<|im_start|>[{{ m.role | upper }}]\n{{ m.content }}"
        "<|im_end|>{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>[ASSISTANT]\n{% endif %}"
    )
    rows = [
        {"messages": [*as_messages(ticket), {"role": "assistant", "content": queue}]}
        for ticket, queue in QUEUES.items()
    ]
    job = case.job(
        model=REAL_MODEL,
        train_dataset=write_jsonl(case.folder / "tickets.jsonl", rows),
        peft_config="lora",
        custom_chat_template=template,
        default_system=SYSTEM,
        learning_rate=1e-3,
        micro_batch_size=3,
        max_steps=40,
    )
    job.train()
    gguf = case.folder / 'my "tuned" model.gguf'
    stops = ['"""', "a b", "\n\n"]
    job.run("export", gguf=gguf, stop=stops)
    chats = [*map(as_messages, QUEUES), *quick.CHATS]
    ours = [line["prompt_tokens"] for line in quick.answers(job, [], chats, 1)]
    with llama_cpp(gguf) as server, ollama(case.folder / "Modelfile") as other:
        case.expect("llama.cpp's prompts", [*map(server.encode_chat, chats)] == ours)
        prompts = [server.encode(other.prompt(chat)) for chat in chats]
        case.expect("Ollama's prompts", prompts == ours)
        shown = call(other.port, "/api/show", {"model": "exported"})["parameters"]
        read = [json.loads(text) for text in re.findall(r"stop +(.*)", shown)]
        case.expect("Ollama's stops", read == ["<|im_end|>", *stops])
        for name, ask in {"llama.cpp": server.ask, "Ollama": other.ask}.items():
            given = [*map(ask, QUEUES)]
            case.expect(f"{name} answers {given}", given == [*QUEUES.values()])


def keep_to_letters(folder: Path) -> None:
    """Ollama reports no log-probability for a part of a character."""
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    texts = [tokenizer.decode([id_]) for id_ in range(tokenizer.get_vocab_size())]
    others = [id_ for id_, text in enumerate(texts) if not text.strip().isalnum()]
    weights = load_file(folder / "model.safetensors")
    for name, tensor in weights.items():
        if name.endswith(("embed_tokens.weight", "lm_head.weight")):
            tensor[others] *= 0.25
    save_file(weights, folder / "model.safetensors")


def job_for_ollama(name: str, case: Case, **settings: str) -> Job:
    # Ollama's own code lets a token see one more than its window.
    wide = {"sliding_window": 200} if name.startswith(("gemma", "gpt")) else {}
    changes = quick.CHANGES.get(name, {}) | IN_OLLAMA.get(name, {}) | wide
    folder = quick.write_model(case, name, changes | {"use_cache": True})
    keep_to_letters(folder)
    job = case.job(model=folder, **settings)
    quick.export(job)
    return job


def compare_first_tokens(case: Case, ours: list[Json], replies: list[Json]) -> None:
    counts = [reply["prompt_eval_count"] for reply in replies]
    case.expect("lengths", counts == [len(line["prompt_tokens"]) for line in ours])
    errors = [
        abs(line["logprobs"][0] - reply["logprobs"][0]["logprob"])
        for line, reply in zip(ours, replies, strict=True)
    ]
    case.at_most("logprobs", max(errors), 0.05)


def compare_family_in_ollama(name: str, case: Case) -> None:
    """Ollama has its own code for some architectures."""
    job = job_for_ollama(name, case)
    with ollama(job.folder / "Modelfile") as server:
        replies = [server.chat(chat, **FIRST_TOKENS) for chat in quick.CHATS]
    compare_first_tokens(case, quick.answers(job, [], quick.CHATS, 1), replies)


def compare_gemma4_in_ollama(name: str, case: Case) -> None:
    """Ollama has its own template for it, and its own way to encode spaces."""
    system = 'Answer as\n{"a": ""}\n"'
    job = job_for_ollama(name, case, default_system=system)
    text = "Thestationisontheothersideoftheriver"
    with ollama(job.folder / "Modelfile") as server:
        case.expect("system message", system in server.prompt(quick.CHATS[0]))
        body = {"model": "exported", "prompt": text, "raw": True, "stream": False}
        reply = call(server.port, "/api/generate", body | FIRST_TOKENS)
    compare_first_tokens(case, quick.answers(job, [text], [], 1), [reply])


def compare_vocabulary(
    files: Callable[[], Path], name: str, family: str, template: str, case: Case
) -> None:
    """A published vocabulary and chat template, on a tiny model."""
    architecture, tables, config = mapping.get_gguf_tokenizer(
        str(files() / f"ggml-vocab-{name}.gguf")
    )
    peer, _ = mapping.convert_gguf_tokenizer(architecture, tables)
    if family == "phi3":
        tags = "<|system|> <|user|> <|assistant|> <|end|>"
        vocabularies.add_tags(peer, tags, rstrip=True)
    size = {"vocab_size": peer.get_vocab_size()}
    folder = quick.write_model(case, family, quick.CHANGES.get(family, {}) | size)
    peer.save(str(folder / "tokenizer.json"))
    named = {key: config[key] for key in ("bos_token", "eos_token")}
    named["chat_template"] = (files() / template).read_text(encoding="utf-8")
    (folder / "tokenizer_config.json").write_text(json.dumps(named))
    job = case.job(model=folder, chat_template_kwargs={"enable_thinking": False})
    with llama_cpp(quick.export(job)) as server:
        quick.compare_ids(case, job, server, quick.TEXTS)


def main() -> None:
    arguments = parse_arguments(__doc__, data=False)
    logging.disable_progress_bar()
    cases = {model: partial(compare_model, model) for model in MODELS}
    cases["widened"] = partial(compare_widened)
    cases["perplexity"] = partial(compare_perplexity)
    cases["tuned"] = partial(compare_tuned)
    for path in sorted(FIXTURES.iterdir()):
        gemma4 = path.name.startswith("gemma4")
        compare = compare_gemma4_in_ollama if gemma4 else compare_family_in_ollama
        cases[f"Ollama {path.name}"] = partial(compare, path.name)
    with tempfile.TemporaryDirectory() as folder:

        @functools.cache
        def files() -> Path:
            vocabularies.download(Path(folder))
            return Path(folder)

        for name, family, template in [
            ("gemma-4", "gemma4_text", "google-gemma-4-31B-it.jinja"),
            ("gemma-4", "gemma3_text", "google-gemma-4-31B-it.jinja"),
            ("phi-3", "phi3", "microsoft-Phi-3.5-mini-instruct.jinja"),
            ("qwen2", "qwen3", "Qwen-Qwen3-0.6B.jinja"),
        ]:
            cases[f"vocabulary of {name} on {family}"] = partial(
                compare_vocabulary, files, name, family, template
            )
        run_cases(cases, arguments)


if __name__ == "__main__":
    main()
