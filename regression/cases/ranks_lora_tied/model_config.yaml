# LoRA with a tied head gives the same bits on any number of ranks.
# Every step is clipped, and neither its five rows nor the matrices divide evenly.
TEST_TYPE: regular
MODEL_ARGS:
  model: models/testdata/llama_tied
  train_dataset: regression/cases/data/chats.jsonl
  max_steps: 12
  learning_rate: 1e-2
  micro_batch_size: 1
  global_batch_size: 5
  peft_config: {name: lora, r: 5, lora_alpha: 20, lora_dropout: 0.1}
  max_grad_norm: 0.25
  dist_config: {name: fsdp2}
METRICS: [lm loss, grad-norm, num-zeros, weights-sha256, mem-allocated-bytes, mem-max-allocated-bytes]
VARIANTS:
  - {nproc_per_node: 2, RESUME_ARGS: [{nproc_per_node: 1}, {nproc_per_node: 3}]}
  - {nproc_per_node: 3}
  - {nproc_per_node: 4}
  - {nproc_per_node: 1, dist_config: {name: ddp}}
  - {nproc_per_node: 2, dist_config: {name: ddp}}
  - {nproc_per_node: 3, dist_config: {name: ddp}}
  - {nproc_per_node: 4, dist_config: {name: ddp}}
  - {nproc_per_node: 4, mp_replicate_size: 2, mp_shard_size: 2, APPROXIMATE: 1e-5}
  - {nproc_per_node: 2, cp_size: 2, APPROXIMATE: 1e-5}
