"""Writes tokenizer/testdata/tiny, the tokenizer of the tests' small models.

Run it from the repository root. It writes the same bytes every time.
"""

import json
from pathlib import Path

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

FOLDER = Path("tokenizer/testdata/tiny")
VOCAB_SIZE = 320
SPECIAL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]

TEMPLATE = (
    "{% for turn in messages %}"
    "{{ '<|im_start|>' ~ turn.role ~ '\\n' ~ turn.content ~ '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)

# Model-written. The roles come often enough to become single tokens.
CORPUS = ["system", "user", "assistant"] * 12 + [
    "What is the colour of the sea in the morning?",
    "The sea is green in the morning and grey in the evening.",
    "Where is the station, and when is the next train to the coast?",
    "The station is on the other side of the river, and the train is at ten.",
    "What is one and one? One and one is two, and two and two is four.",
    "Tell me a story about a cat that sat in the sun for an hour.",
    "There was a cat that was fond of the sun, and that is all there is to it.",
    "You are a kind helper, and you answer in short and simple sentences.",
] * 2


def main() -> None:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCAB_SIZE,
        special_tokens=SPECIAL_TOKENS,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(CORPUS, trainer)
    assert tokenizer.get_vocab_size() == VOCAB_SIZE

    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": None,
        "eos_token": "<|im_end|>",
        "pad_token": "<|endoftext|>",
        "clean_up_tokenization_spaces": False,
        "chat_template": TEMPLATE,
    }
    FOLDER.mkdir(parents=True, exist_ok=True)
    (FOLDER / "tokenizer.json").write_text(tokenizer.to_str() + "\n", "utf-8")
    (FOLDER / "tokenizer_config.json").write_text(json.dumps(config, indent=2) + "\n")


if __name__ == "__main__":
    main()
