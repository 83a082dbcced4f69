# temper train examples/lora.yaml
#
# The same command goes on after an interruption.

model: HuggingFaceTB/SmolLM2-135M-Instruct
train_dataset: examples/data/chats.jsonl
eval_size: 0.2
output_dir: outputs/lora

peft_config: {name: lora, r: 16, lora_alpha: 32}
micro_batch_size: 4
learning_rate: 5e-4
lr_scheduler_config: {name: cosine, warmup_ratio: 0.1}
num_train_epochs: 5

eval_steps: 5
save_steps: 5
save_total_limit: 2
resume_from_checkpoint: auto
