# temper dpo examples/dpo.yaml

model: HuggingFaceTB/SmolLM2-135M-Instruct
train_dataset: examples/data/pairs.jsonl
output_dir: outputs/dpo

pref_loss: sigmoid
pref_beta: 0.1
peft_config: {name: lora, r: 16, lora_alpha: 32}
micro_batch_size: 4
