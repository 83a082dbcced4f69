# ORPO, training every weight.
TEST_TYPE: regular
COMMAND: dpo
MODEL_ARGS:
  model: models/testdata/llama_tied
  train_dataset: regression/cases/data/pairs.jsonl
  max_steps: 12
  learning_rate: 1e-2
  micro_batch_size: 1
  global_batch_size: 3
  pref_loss: orpo
METRICS: [loss, grad-norm, num-zeros, weights-sha256, mem-allocated-bytes, mem-max-allocated-bytes]
VARIANTS:
  - {nproc_per_node: 2}
