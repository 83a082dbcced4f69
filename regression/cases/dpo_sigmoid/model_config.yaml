# DPO against the base model, whose scores a checkpoint carries.
TEST_TYPE: regular
COMMAND: dpo
MODEL_ARGS:
  model: models/testdata/llama
  train_dataset: regression/cases/data/pairs.jsonl
  max_steps: 12
  learning_rate: 1e-3
  micro_batch_size: 1
  global_batch_size: 3
  peft_config: {name: lora, r: 5, lora_alpha: 20, lora_dropout: 0.1}
  pref_loss: sigmoid
  dpo_label_smoothing: 0.1
METRICS: [loss, grad-norm, num-zeros, weights-sha256, mem-allocated-bytes, mem-max-allocated-bytes]
VARIANTS:
  - {threads: 2, enable_activation_checkpointing: true, cpu_isa: avx2}
  - {nproc_per_node: 2, RESUME_ARGS: {nproc_per_node: 1}}
  - {nproc_per_node: 3, dist_config: {name: ddp}}
