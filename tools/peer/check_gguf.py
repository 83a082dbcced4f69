"""Exported models in llama.cpp: ids and log-probabilities for every family."""

import json
import random
import shutil
import subprocess
from functools import partial
from pathlib import Path
from typing import Any

import fixtures
import make_fixtures
import sample_data
from fixtures import FULL, LINEAR, by_layer_type, rope
from gguf import GGUFReader
from gguf_runners import LlamaCpp, llama_cpp, programs
from support import FIXTURES, Case, Job, Json, parse_arguments, run_cases, write_jsonl
from tokenizers import (
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    processors,
    trainers,
)
from tokenizers import pre_tokenizers as pre
from transformers import Qwen2Tokenizer, Qwen3_5Tokenizer
from transformers.convert_slow_tokenizer import TikTokenConverter
from transformers.tokenization_utils_base import generate_merges
from transformers.utils import logging

# llama.cpp rounds activations to 16 bits. Each of a fixture's features moves a
# log-probability by far more.
TOLERANCE = 0.02
CHATS: list[list[Json]] = [
    [{"role": "user", "content": "What is 12345 + 6?"}],
    [
        {"role": "system", "content": "Answer in Zürich's German."},
        {"role": "user", "content": "Hello!\n\nWho  are you?"},
        {"role": "assistant", "content": "I'm a model."},
        {"role": "user", "content": "Since when?"},
    ],
]
TEXTS = [
    "It's 1234567 o'clock; they'RE late, aren't they?\r\n\r\n  Yes/no\tOK ",
    "fooBar HTTPServer a1b22c333 path/to/\nfile    x.\n",
    "Zürich, 東京 и Москва 🙂 नमस्ते ½",
]

NO_BIAS = {"attention_bias": False}
NO_WINDOW = {"sliding_window": None}
YARN = rope(100.0, "yarn", factor=8.0, original_max_position_embeddings=1024)
DELTA_NET = NO_BIAS | {"linear_key_head_dim": 8, "linear_value_head_dim": 8}
# What each fixture must change for llama.cpp to compute it.
CHANGES: dict[str, Json] = {
    "gemma3": NO_BIAS,
    "gemma3_text": NO_BIAS,
    "gemma4": NO_BIAS,
    "gemma4_moe": NO_BIAS,
    "gemma4_text": NO_BIAS,
    "gemma4_unified": NO_BIAS,
    "gpt_oss": YARN | {"swiglu_limit": 7.0, "max_position_embeddings": 8192},
    "lfm2": {"conv_bias": False},
    "ministral3": NO_WINDOW,
    "mistral": NO_WINDOW,
    "mixtral": NO_WINDOW,
    "olmo2": NO_BIAS | {"tie_word_embeddings": True},
    "olmo3": by_layer_type(YARN, rope(100.0)) | {"max_position_embeddings": 8192},
    "phi3": NO_WINDOW | {"original_max_position_embeddings": 256},
    "qwen2": YARN | {"use_sliding_window": False, "max_position_embeddings": 8192},
    "qwen3_5": DELTA_NET,
    "qwen3_5_moe": DELTA_NET,
    "qwen3_5_text": DELTA_NET
    | {"num_hidden_layers": 3, "layer_types": [LINEAR, LINEAR, FULL]},
    "qwen3_moe": NO_BIAS
    | {"mlp_only_layers": [], "norm_topk_prob": True, "use_sliding_window": False},
    "qwen3_vl": NO_BIAS,
    "smollm3": NO_BIAS
    | {
        "mlp_bias": False,
        "use_sliding_window": False,
        "num_hidden_layers": 4,
        "no_rope_layer_interval": 4,
    },
}


def export(job: Job, kind: str = "f16") -> Path:
    gguf = job.folder / f"{kind}.gguf"
    job.run("export", gguf=gguf, gguf_type=kind)
    return gguf


def answers(job: Job, texts: list[str], chats: list[list[Json]], n: int) -> list[Json]:
    rows: list[Json] = [{"prompt": text} for text in texts]
    rows += [{"messages": m} for m in chats]
    prompts = write_jsonl(job.folder / "prompts.jsonl", rows)
    return job.results("generate", prompts=prompts, max_new_tokens=n)


def compare_ids(
    case: Case, job: Job, server: LlamaCpp, texts: list[str], n: int = 1
) -> list[Json]:
    """Returns our answers to `texts`, of `n` tokens each."""
    lines = answers(job, texts, CHATS, n)
    ours = [line["prompt_tokens"] for line in lines]
    theirs = [*map(server.encode, texts), *map(server.encode_chat, CHATS)]
    differing = [(a, b) for a, b in zip(ours, theirs, strict=True) if a != b]
    case.expect(f"ids equal{differing[:1] or ''}", not differing)
    return lines[: len(texts)]


def logprob_error(server: LlamaCpp, lines: list[Json]) -> float:
    return max(
        abs(float(ours) - theirs)
        for line in lines
        for ours, theirs in zip(
            line["logprobs"],
            server.logprobs(line["prompt_tokens"], line["generated_tokens"]),
            strict=True,
        )
    )


def compare(
    case: Case, job: Job, kind: str = "f16", limit: float = TOLERANCE
) -> list[Json]:
    rng = random.Random(0)
    texts = [sample_data.text(rng, words) for words in (2, 12, 30)]
    with llama_cpp(export(job, kind), context=256) as server:
        lines = compare_ids(case, job, server, texts + TEXTS, 6)[: len(texts)]
        case.at_most("logprobs", logprob_error(server, lines), limit)
    return lines


def write_model(case: Case, name: str, changes: Json) -> Path:
    """Returns the folder of a fixture, with `changes` to its config."""
    if not changes:
        return FIXTURES / name
    [fixture] = [known for known in fixtures.FIXTURES if known.name == name]
    folder = case.folder / "model"
    tokens = {"bos_token_id": None, "eos_token_id": 2}
    make_fixtures.build(fixture, changes | tokens).save_pretrained(folder)
    shutil.copytree(make_fixtures.TOKENIZER, folder, dirs_exist_ok=True)
    return folder


def compare_family(name: str, case: Case) -> None:
    compare(case, case.job(model=write_model(case, name, CHANGES.get(name, {}))))


def compare_tuned(settings: Json, case: Case) -> None:
    """The result of a run, whose template has variables and a system message."""
    template = (
        "{% for m in messages %}{{ mark.open[0] + m.role + '\\n' + m.content }}"
        "<|im_end|>{% endfor %}{% if add_generation_prompt %}"
        "{{ mark.open[0] }}assistant\n{% endif %}"
    )
    job = case.job(
        model=write_model(case, "llama_tied", {"intermediate_size": 64}),
        train_dataset=write_jsonl(
            case.folder / "chats.jsonl",
            [
                {"messages": [*m, {"role": "assistant", "content": "Yes"}]}
                for m in CHATS
            ],
        ),
        custom_chat_template=template,
        chat_template_kwargs={"mark": {"open": ["<|im_start|>", None]}},
        default_system='Say "yes" {{ always }}.\nÜber alles\\',
        learning_rate=0.01,
        max_steps=3,
        **settings,
    )
    job.train()
    lines = compare(case, job)
    with llama_cpp(export(job.but(adapter="none"))) as untuned:
        case.at_least("untuned", logprob_error(untuned, lines), 10 * TOLERANCE)


def tensors(path: Path) -> dict[str, tuple[str, bytes]]:
    return {
        tensor.name: (tensor.tensor_type.name, tensor.data.tobytes())
        for tensor in GGUFReader(path).tensors
    }


def quantize(gguf: Path, kind: str) -> Path:
    target = gguf.with_name(f"their-{kind}.gguf")
    command = [programs("ggml") / "llama-quantize", gguf, target, kind, "1"]
    subprocess.run([str(word) for word in command], capture_output=True, check=True)
    return target


def compare_quantized(name: str, changes: Json, case: Case) -> None:
    """Rows of 96 take the fallback types. bf16 holds the weights exactly."""
    wide = {"hidden_size": 256, "intermediate_size": 96, "head_dim": 64}
    job = case.job(
        model=write_model(case, name, CHANGES.get(name, {}) | wide | changes)
    )
    exact = export(job, "bf16")
    for kind in ("q8_0", "q4_k_m"):
        ours, theirs = tensors(export(job, kind)), tensors(quantize(exact, kind))
        differing = [
            name for name in ours | theirs if ours.get(name) != theirs.get(name)
        ]
        case.expect(f"{kind} equals llama-quantize's{differing or ''}", not differing)


def compare_bf16(case: Case) -> None:
    compare(case, case.job(model=FIXTURES / "llama"), "bf16", 8 * TOLERANCE)


def trained(tokenizer: Tokenizer, alphabet: list[str]) -> Tokenizer:
    """Trains until every piece of TEXTS is a token, so that each split shows."""
    trainer = trainers.BpeTrainer(
        special_tokens=["<s>", "<|im_start|>", "<|im_end|>"],
        initial_alphabet=alphabet,
        show_progress=False,
    )
    messages = [message["content"] for chat in CHATS for message in chat]
    tokenizer.train_from_iterator(TEXTS + messages, trainer)
    return tokenizer


def byte_level(steps: list[Any], ignore_merges: bool = False) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre.Sequence(steps)
    tokenizer.decoder = decoders.ByteLevel()
    trained(tokenizer, pre.ByteLevel.alphabet()).model.ignore_merges = ignore_merges
    return tokenizer


def split_by(pattern: str, ignore_merges: bool = False) -> Tokenizer:
    last = pre.ByteLevel(add_prefix_space=False, use_regex=False)
    return byte_level([pre.Split(Regex(pattern), "isolated"), last], ignore_merges)


def split_as(tokenizer_class: Any) -> Tokenizer:
    return byte_level([tokenizer_class().backend_tokenizer.pre_tokenizer])


def sentence_piece(normalizer: Any, pre_tokenizer: Any) -> Tokenizer:
    """Has every merge that makes a token, as Transformers converts such a model."""
    learner = Tokenizer(models.BPE())
    learner.pre_tokenizer = pre.Metaspace()
    ids = trained(learner, []).get_vocab()
    pieces = [piece for piece in sorted(ids, key=ids.get) if "東" not in piece]
    pieces += [f"<0x{byte:02X}>" for byte in range(256)]
    vocab = {piece: index for index, piece in enumerate(pieces)}
    tokenizer = Tokenizer(models.BPE(vocab, generate_merges(vocab), byte_fallback=True))
    tokenizer.add_special_tokens(pieces[:3])
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre_tokenizer
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    )
    return tokenizer


def compare_tokenizer(tokenizer: Tokenizer, texts: list[str], case: Case) -> None:
    folder = write_model(case, "llama", {"vocab_size": 1024})
    tokenizer.post_processor = processors.TemplateProcessing(
        "<s> $A", special_tokens=[("<s>", 0)]
    )
    tokenizer.save(str(folder / "tokenizer.json"))
    path = folder / "tokenizer_config.json"
    config = json.loads(path.read_text()) | {"bos_token": "<s>", "pad_token": None}
    config["chat_template"] = "{{ bos_token }}" + config["chat_template"]
    path.write_text(json.dumps(config))
    job = case.job(model=folder)
    with llama_cpp(export(job)) as server:
        compare_ids(case, job, server, texts)


def tokenizer_cases() -> dict[str, tuple[Tokenizer, list[str]]]:
    llama3 = TikTokenConverter().pattern
    start = r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
    lower = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
    suffix = "(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    rest = r"| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    tekken = rf"{start}*{lower}+|{start}+{lower}*|\p{{N}}{rest}"
    o200k = rf"{start}*{lower}+{suffix}|{start}+{lower}*{suffix}|\p{{N}}{{1,3}}{rest}"
    spaces = normalizers.Replace(" ", "▁")
    digits = [pre.Digits(individual_digits=True), pre.ByteLevel(add_prefix_space=False)]
    # For these two, llama.cpp does not count a combining mark as a letter.
    unmarked = [text.replace("नमस्ते", "") for text in TEXTS]
    return {
        "SmolLM": (byte_level(digits), TEXTS),
        "Llama 3": (split_by(llama3, ignore_merges=True), TEXTS),
        "OLMo": (split_by(llama3), TEXTS),
        "Qwen2": (split_as(Qwen2Tokenizer), TEXTS),
        "Qwen3.5": (split_as(Qwen3_5Tokenizer), TEXTS),
        "Tekken": (split_by(tekken, ignore_merges=True), unmarked),
        "o200k": (split_by(o200k, ignore_merges=True), unmarked),
        "Gemma": (
            sentence_piece(spaces, pre.Split(" ", "merged_with_previous")),
            TEXTS,
        ),
        "Llama 2": (
            sentence_piece(
                normalizers.Sequence([normalizers.Prepend("▁"), spaces]), None
            ),
            TEXTS,
        ),
        # The export warns that a raw prompt needs a space of its own.
        "Mistral": (
            sentence_piece(None, pre.Metaspace(prepend_scheme="first", split=False)),
            [f" {text}" for text in TEXTS],
        ),
    }


def main() -> None:
    arguments = parse_arguments(__doc__, data=False)
    logging.disable_progress_bar()
    cases = {
        path.name: partial(compare_family, path.name)
        for path in sorted(FIXTURES.iterdir())
    }
    cases["bf16"] = partial(compare_bf16)
    quantized: dict[str, Json] = {
        "llama": {"num_hidden_layers": 16},
        "mixtral": {"num_local_experts": 8},
        "qwen3_5": {"linear_key_head_dim": 32, "linear_value_head_dim": 32},
    }
    for name, changes in quantized.items():
        cases[f"quantized {name}"] = partial(compare_quantized, name, changes)
    runs: dict[str, Json] = {
        "full": {},
        "lora": {"peft_config": "lora", "add_special_tokens": ["<|new|>"]},
        "qlora": {
            "peft_config": "lora",
            "quant_config": {"name": "bnb", "quantization_bit": 4},
        },
    }
    for name, settings in runs.items():
        cases[f"{name} run"] = partial(compare_tuned, settings)
    for name, (tokenizer, texts) in tokenizer_cases().items():
        cases[f"tokenizer of {name}"] = partial(compare_tokenizer, tokenizer, texts)
    run_cases(cases, arguments)


if __name__ == "__main__":
    main()
