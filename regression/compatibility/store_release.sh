#!/usr/bin/env bash
# Usage: regression/compatibility/store_release.sh
#
# Stores a small sample of each format that this version writes, and its keys,
# in releases/VERSION. Build first. Once released, a folder never changes.
set -euo pipefail

root=$(readlink -f "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/../..")
trainer=$root/bazel-bin/tools/trainer
version=$("$trainer" --version)
folder=$root/regression/compatibility/releases/${version#Temper }
mkdir -p "$(dirname "$folder")"
mkdir "$folder"
cd "$folder"

# shellcheck disable=SC2016  # The backticks are Markdown's.
"$trainer" plugins format=markdown | grep -oE '^##.*|^\| `[^`]+`' >keys.txt

mkdir shape
cp "$root"/tokenizer/testdata/tiny/* shape
cat >shape/config.json <<'END'
{"model_type": "llama", "architectures": ["LlamaForCausalLM"], "vocab_size": 320,
 "hidden_size": 8, "intermediate_size": 12, "num_hidden_layers": 1, "num_attention_heads": 2,
 "tie_word_embeddings": true, "initializer_range": 0.5, "eos_token_id": 2}
END
head -n 6 "$root/regression/cases/data/chats.jsonl" >chats.jsonl
head -n 4 "$root/regression/cases/data/pairs.jsonl" >pairs.jsonl
head -n 6 "$root/regression/cases/data/labelled.jsonl" >labelled.jsonl

common=(train_dataset=chats.jsonl device=cpu bf16=false threads=1 micro_batch_size=2 learning_rate=0.02)
"$trainer" train "${common[@]}" model=shape init_config=random max_steps=1 output_dir=base
common+=(model=base eval_dataset=chats.jsonl max_steps=5 save_steps=3)
"$trainer" train "${common[@]}" output_dir=full mtp_num_layers=1 lr_scheduler_config=cosine
# A golden file is only made of a run that learns.
"$trainer" train "${common[@]}" output_dir=lora max_steps=24 learning_rate=0.05 \
  peft_config='{name: lora, r: 2, lora_dropout: 0.1, modules_to_save: lm_head}'
"$trainer" dpo "${common[@]}" output_dir=dpo peft_config='{name: lora, r: 2, use_dora: true}' \
  optim_config=muon train_dataset=pairs.jsonl eval_dataset=pairs.jsonl
"$trainer" train "${common[@]}" output_dir=classifier model_class=cls peft_config='{name: lora, r: 2}' \
  train_dataset=labelled.jsonl eval_dataset=labelled.jsonl
# Its checkpoint falls between two iterations, so it holds samples.
"$trainer" grpo "${common[@]}" output_dir=grpo peft_config='{name: lora, r: 2}' num_iterations=2 \
  num_generations=4 max_completion_length=4 rewards='[{name: regex, pattern: "[a-m]"}]' \
  eval_metrics='[exact_match]' eval_steps=3 max_new_tokens=4

mkdir case
cat >case/model_config.yaml <<'END'
TEST_TYPE: regular
MODEL_ARGS: {model: base, train_dataset: chats.jsonl}
METRICS: [lm loss, eval loss, grad-norm, weights-sha256]
END
"$root/bazel-bin/tools/refresh_golden" case --from lora

rm -r shape ./*/tensorboard ./*/.lock lora/checkpoint-{6..24..3}
sed -i "s|$folder/||" ./*/adapter_config.json
