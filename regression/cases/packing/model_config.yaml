# Rows of plain text fill a budget of tokens.
TEST_TYPE: regular
MODEL_ARGS:
  model: models/testdata/llama
  train_dataset: regression/cases/data/texts.jsonl
  max_steps: 12
  learning_rate: 5e-3
  micro_batch_size: 1
  global_batch_size: 2
  batching_strategy: dynamic_padding_free
  cutoff_len: 64
METRICS: [lm loss, grad-norm, num-zeros, weights-sha256, mem-allocated-bytes, mem-max-allocated-bytes]
VARIANTS:
  - {threads: 2, enable_activation_checkpointing: true, cpu_isa: avx2}
  - {nproc_per_node: 2}
