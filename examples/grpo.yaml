# temper grpo examples/grpo.yaml

model: HuggingFaceTB/SmolLM2-135M-Instruct
train_dataset: examples/data/sums.csv
output_dir: outputs/grpo

# The reward is 1 if the answer's last number is that of the row's reply.
rewards: [number]
num_generations: 8
max_completion_length: 24
global_batch_size: 4  # Prompts.
micro_batch_size: 8  # Answers.

peft_config: {name: lora, r: 16, lora_alpha: 32}
learning_rate: 3e-4
max_steps: 16
eval_size: 100
eval_on_start: true
