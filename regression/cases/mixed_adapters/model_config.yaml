# One batch whose prompts use two adapters and the base model.
TEST_TYPE: inference
PREPARE:
  chat:
    model: models/testdata/llama
    train_dataset: regression/cases/data/chats.jsonl
    max_steps: 8
    learning_rate: 1e-2
    peft_config: {name: lora, r: 5}
  text:
    model: models/testdata/llama
    train_dataset: regression/cases/data/texts.jsonl
    max_steps: 8
    learning_rate: 1e-2
    peft_config: {name: lora, r: 3, use_dora: true, target_modules: [q_proj, down_proj]}
MODEL_ARGS:
  model: models/testdata/llama
  prompts: regression/cases/data/adapter_prompts.jsonl
  lora_paths: ["chat=${chat}", "text=${text}"]
  max_new_tokens: 12
METRICS: [generated_tokens, logprobs]
TOLERANCES: {logprobs: 0}
VARIANTS:
  - {threads: 2, cpu_isa: avx2}
