"""llama.cpp's decoding of a batch, through a llama-cpp-python built for this CPU.

It chooses no tokens, which is in llama.cpp's favour: each step is fed the same one.
"""

import json
import sys
import time
from pathlib import Path

import llama_cpp


def main() -> None:
    settings = json.loads(Path(sys.argv[1]).read_text())
    texts, steps = settings["texts"], settings["max_new_tokens"]
    model = llama_cpp.llama_model_load_from_file(
        settings["gguf"].encode(), llama_cpp.llama_model_default_params()
    )
    options = llama_cpp.llama_context_default_params()
    options.n_threads = options.n_threads_batch = settings["threads"]
    options.n_seq_max = len(texts)
    options.n_ctx = len(texts) * (steps + 64)
    options.flash_attn_type = settings["flash"]
    context = llama_cpp.llama_init_from_model(model, options)
    batch = llama_cpp.llama_batch_init(options.n_batch, 0, 1)

    def decode(positions: range) -> None:
        entries = [(s, p) for s in range(len(texts)) for p in positions]
        batch.n_tokens = len(entries)
        for i, (sequence, position) in enumerate(entries):
            batch.token[i], batch.pos[i] = 1000 + sequence, position
            batch.n_seq_id[i], batch.seq_id[i][0] = 1, sequence
            batch.logits[i] = position == positions[-1]
        if llama_cpp.llama_decode(context, batch) != 0:
            raise SystemExit("llama_decode failed.")

    length = settings["prompt_tokens"]
    start = time.monotonic()
    decode(range(length))
    for position in range(length, length + steps - 1):
        decode(range(position, position + 1))
    seconds = time.monotonic() - start
    print(json.dumps({"tokens": steps * len(texts), "seconds": seconds}))


if __name__ == "__main__":
    main()
