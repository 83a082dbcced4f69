# A reward model: LoRA and a new head for scores.
TEST_TYPE: regular
COMMAND: rm
MODEL_ARGS:
  model: models/testdata/llama
  train_dataset: regression/cases/data/pairs.jsonl
  max_steps: 12
  learning_rate: 3e-3
  micro_batch_size: 1
  global_batch_size: 3
  peft_config: {name: lora, r: 5, lora_alpha: 20, lora_dropout: 0}
METRICS: [loss, grad-norm, num-zeros, weights-sha256, mem-allocated-bytes, mem-max-allocated-bytes]
VARIANTS:
  - {threads: 2, enable_activation_checkpointing: true, cpu_isa: avx2}
  - {nproc_per_node: 2}
