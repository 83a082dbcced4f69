# All of Whisper trains, its convolutions and its tied head too.
TEST_TYPE: regular
MODEL_ARGS:
  model: models/whisper/testdata/tiny
  train_dataset: models/whisper/testdata/clips.jsonl
  max_steps: 20
  learning_rate: 1e-2
  micro_batch_size: 2
  global_batch_size: 4
METRICS: [lm loss, grad-norm, num-zeros, weights-sha256, mem-max-allocated-bytes]
VARIANTS:
  - {nproc_per_node: 2, RESUME_ARGS: {nproc_per_node: 1}}
