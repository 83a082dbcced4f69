# temper distill examples/distill.yaml

model: HuggingFaceTB/SmolLM2-135M-Instruct
teacher_model: HuggingFaceTB/SmolLM2-360M-Instruct
train_dataset: examples/data/sums.csv  # Only its prompts are used.
output_dir: outputs/distill

max_completion_length: 24
global_batch_size: 8
micro_batch_size: 8

peft_config: {name: lora, r: 16, lora_alpha: 32}
learning_rate: 5e-4
lr_scheduler_config: {name: linear, warmup_steps: 2}
max_steps: 30
eval_size: 32
eval_on_start: true
