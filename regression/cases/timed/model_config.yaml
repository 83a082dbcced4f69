# Steps long enough to time, each over the same rows.
TEST_TYPE: regular
MODEL_ARGS:
  model: regression/cases/data/timed_model
  train_dataset: regression/cases/data/chats.jsonl
  max_steps: 20
  learning_rate: 3e-3
  micro_batch_size: 13
  global_batch_size: 13
  init_config: {name: random}
  peft_config: {name: lora, r: 5, lora_alpha: 20, lora_dropout: 0}
METRICS: [lm loss, iteration-time, mem-allocated-bytes, mem-max-allocated-bytes]
