# LoRA on the embedding, and full copies of the head and the norms.
TEST_TYPE: ckpt-resume
MODEL_ARGS:
  model: models/testdata/llama
  train_dataset: regression/cases/data/chats.jsonl
  max_steps: 12
  learning_rate: 1e-2
  micro_batch_size: 2
  global_batch_size: 4
  peft_config:
    name: lora
    r: 5
    target_modules: [embed_tokens, q_proj, v_proj]
    modules_to_save: [lm_head, norm]
METRICS: [lm loss, grad-norm, num-zeros, weights-sha256, mem-allocated-bytes, mem-max-allocated-bytes]
VARIANTS:
  - {threads: 2, enable_activation_checkpointing: true, cpu_isa: avx2}
  - {nproc_per_node: 2}
