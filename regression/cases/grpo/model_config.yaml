# GRPO with a KL term, whose checkpoint falls between two iterations.
TEST_TYPE: ckpt-resume
COMMAND: grpo
MODEL_ARGS:
  model: models/testdata/llama
  train_dataset: regression/cases/data/chats.jsonl
  max_steps: 22
  learning_rate: 1e-2
  micro_batch_size: 4
  global_batch_size: 2
  peft_config: {name: lora, r: 8}
  rewards: [{name: regex, pattern: "[0-9]"}]
  max_completion_length: 6
  num_iterations: 2
  beta: 0.01
METRICS: [reward, grad-norm, weights-sha256]
VARIANTS:
  - {threads: 2, enable_activation_checkpointing: true, cpu_isa: avx2}
  - {nproc_per_node: 2, RESUME_ARGS: {nproc_per_node: 1}}
