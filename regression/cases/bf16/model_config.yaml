# Products in bf16 where the CPU has them, so each platform has its own bits.
TEST_TYPE: regular
PER_PLATFORM: true
MODEL_ARGS:
  model: models/testdata/llama
  train_dataset: regression/cases/data/chats.jsonl
  max_steps: 12
  learning_rate: 5e-3
  micro_batch_size: 2
  global_batch_size: 4
  bf16: true
METRICS: [lm loss, weights-sha256]
