# Whisper with LoRA and dropout, on shuffled buckets, gives the same bits on any
# number of ranks and after a resume. Some steps leave a rank idle.
TEST_TYPE: ckpt-resume
MODEL_ARGS:
  model: models/whisper/testdata/tiny
  train_dataset:
    manifest_filepath: models/whisper/testdata/clips.jsonl
    use_bucketing: true
    num_buckets: 2
    batch_duration: 2
  audio_context: clip
  max_steps: 40
  learning_rate: 1e-2
  global_batch_size: 3
  peft_config: {name: lora, r: 8, lora_alpha: 32, lora_dropout: 0.05}
METRICS: [lm loss, grad-norm, num-zeros, weights-sha256, mem-max-allocated-bytes]
VARIANTS:
  - {threads: 2, train_dataset.num_workers: 3, enable_activation_checkpointing: true}
  - {nproc_per_node: 2, RESUME_ARGS: {nproc_per_node: 1}}
