# Seeded sampling.
TEST_TYPE: inference
MODEL_ARGS:
  model: models/testdata/qwen3
  prompts: regression/cases/data/prompts.jsonl
  max_new_tokens: 16
  temperature: 0.8
  top_k: 40
  top_p: 0.9
METRICS: [generated_tokens, logprobs]
TOLERANCES: {logprobs: 0}
VARIANTS:
  - {threads: 2, cpu_isa: avx2}
