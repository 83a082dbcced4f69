# LoRA on every linear layer, with a schedule and evaluation.
TEST_TYPE: regular
MODEL_ARGS:
  model: models/testdata/llama
  train_dataset: regression/cases/data/chats.jsonl
  max_steps: 20
  learning_rate: 1e-2
  micro_batch_size: 2
  global_batch_size: 4
  peft_config: {name: lora, r: 5, lora_alpha: 20, lora_dropout: 0}
  lr_scheduler_config: {name: cosine, warmup_steps: 2, min_lr_ratio: 0.1}
  eval_dataset: regression/cases/data/held_out.jsonl
  eval_steps: 8
  enable_activation_checkpointing: false
METRICS: [lm loss, eval loss, grad-norm, num-zeros, weights-sha256, mem-allocated-bytes, mem-max-allocated-bytes]
VARIANTS:
  - {threads: 2}
  - {enable_activation_checkpointing: true}
  - {cpu_isa: avx2}
