# Muon on hidden matrices, and AdamW on the rest.
TEST_TYPE: regular
MODEL_ARGS:
  model: models/testdata/llama
  train_dataset: regression/cases/data/chats.jsonl
  max_steps: 12
  learning_rate: 2e-2
  micro_batch_size: 1
  global_batch_size: 5
  optim_config: {name: muon}
METRICS: [lm loss, grad-norm, num-zeros, weights-sha256, mem-allocated-bytes, mem-max-allocated-bytes]
VARIANTS:
  - {threads: 2, enable_activation_checkpointing: true, cpu_isa: avx2}
  - {nproc_per_node: 3, RESUME_ARGS: {nproc_per_node: 1}}
  - {nproc_per_node: 2, dist_config: {name: ddp}}
