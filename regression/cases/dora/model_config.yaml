# DoRA, with rank-stabilised scaling and a rank pattern.
TEST_TYPE: regular
MODEL_ARGS:
  model: models/testdata/qwen2
  train_dataset: regression/cases/data/chats.jsonl
  max_steps: 16
  learning_rate: 1e-2
  micro_batch_size: 2
  global_batch_size: 4
  peft_config: {name: lora, r: 5, lora_alpha: 20, lora_dropout: 0.1, use_dora: true, use_rslora: true, rank_pattern: {v_proj: 3}}
METRICS: [lm loss, grad-norm, num-zeros, weights-sha256, mem-allocated-bytes, mem-max-allocated-bytes]
VARIANTS:
  - {threads: 2, enable_activation_checkpointing: true, cpu_isa: avx2}
  - {nproc_per_node: 2}
