# Every weight trains, with a linear schedule and no clipping.
TEST_TYPE: regular
MODEL_ARGS:
  model: models/testdata/llama
  train_dataset: regression/cases/data/chats.jsonl
  max_steps: 20
  learning_rate: 5e-3
  micro_batch_size: 2
  global_batch_size: 4
  lr_scheduler_config: {name: linear, warmup_steps: 2}
  max_grad_norm: 0
  enable_activation_checkpointing: false
METRICS: [lm loss, grad-norm, num-zeros, weights-sha256, mem-allocated-bytes, mem-max-allocated-bytes]
VARIANTS:
  - {threads: 2}
  - {enable_activation_checkpointing: true}
  - {cpu_isa: avx2}
