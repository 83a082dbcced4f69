# Tunes Whisper with LoRA on a NeMo manifest, whose lines are like
#   {"audio_filepath": "a.wav", "duration": 3.2, "text": "Quench the billet."}
#
#   temper batches examples/whisper_lora.yaml max_steps=1 format=text
#   temper eval examples/whisper_lora.yaml      # before
#   temper train examples/whisper_lora.yaml
#   temper eval examples/whisper_lora.yaml      # after
#   temper generate examples/whisper_lora.yaml prompts=dev.jsonl

model: openai/whisper-tiny
language: en
output_dir: outputs/whisper_lora

train_dataset:
  manifest_filepath: train.jsonl
  max_duration: 30
  batch_size: 8
eval_dataset:
  manifest_filepath: dev.jsonl
  max_duration: 30
  batch_size: 8

peft_config: {name: lora, r: 16, lora_alpha: 32}
learning_rate: 1e-3
lr_scheduler_config: {name: linear, warmup_ratio: 0.05}
num_train_epochs: 3
