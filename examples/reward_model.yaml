# temper rm examples/reward_model.yaml

model: HuggingFaceTB/SmolLM2-135M-Instruct
train_dataset: examples/data/pairs.jsonl
output_dir: outputs/reward_model

peft_config: {name: lora, r: 16, lora_alpha: 32}
micro_batch_size: 4
learning_rate: 5e-4
