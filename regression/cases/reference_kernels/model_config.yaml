# ATen's operations, whose bits depend on the CPU.
TEST_TYPE: regular
PER_PLATFORM: true
MODEL_ARGS:
  model: models/testdata/llama
  train_dataset: regression/cases/data/chats.jsonl
  max_steps: 12
  learning_rate: 5e-3
  micro_batch_size: 2
  global_batch_size: 4
  kernel_config: {name: reference}
METRICS: [lm loss, grad-norm, weights-sha256]
