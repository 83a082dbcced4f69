# The result is the step whose answers to held-out rows scored best.
TEST_TYPE: ckpt-resume
MODEL_ARGS:
  model: models/testdata/llama
  train_dataset: regression/cases/data/chats.jsonl
  eval_dataset: regression/cases/data/held_out.jsonl
  max_steps: 12
  learning_rate: 1e-2
  micro_batch_size: 2
  global_batch_size: 4
  eval_steps: 3
  eval_metrics: [{name: length, max_length: 4, falloff: 24}]
  max_new_tokens: 28
  metric_for_best_model: length
  load_best_model_at_end: true
METRICS: [lm loss, eval loss, weights-sha256]
VARIANTS:
  - {nproc_per_node: 2, RESUME_ARGS: {nproc_per_node: 1}}
