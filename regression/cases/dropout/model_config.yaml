# A recomputed layer must draw the masks of its first pass.
TEST_TYPE: regular
MODEL_ARGS:
  model: models/testdata/llama
  train_dataset: regression/cases/data/chats.jsonl
  max_steps: 20
  learning_rate: 1e-2
  micro_batch_size: 2
  global_batch_size: 4
  peft_config: {name: lora, r: 5, lora_alpha: 20, lora_dropout: 0.3}
  enable_activation_checkpointing: false
METRICS: [lm loss, grad-norm, num-zeros, weights-sha256, mem-allocated-bytes, mem-max-allocated-bytes]
VARIANTS:
  - {threads: 2}
  - {enable_activation_checkpointing: true}
