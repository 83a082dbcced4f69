# A model of another family teaches by reverse KL, on the student's own answers.
TEST_TYPE: regular
COMMAND: distill
MODEL_ARGS:
  model: models/testdata/llama
  teacher_model: models/testdata/qwen3
  train_dataset: regression/cases/data/chats.jsonl
  max_steps: 16
  learning_rate: 1e-2
  micro_batch_size: 2
  global_batch_size: 4
  max_completion_length: 6
METRICS: [loss, grad-norm, weights-sha256]
VARIANTS:
  - {threads: 2, enable_activation_checkpointing: true, cpu_isa: avx2}
  - {nproc_per_node: 2, RESUME_ARGS: {nproc_per_node: 1}}
