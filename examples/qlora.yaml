# temper train examples/qlora.yaml

model: HuggingFaceTB/SmolLM2-360M-Instruct
train_dataset: examples/data/chats.jsonl
output_dir: outputs/qlora

quant_config: {name: bnb, quantization_bit: 4}
peft_config: {name: lora, r: 16, lora_alpha: 32}
micro_batch_size: 4
learning_rate: 5e-4
