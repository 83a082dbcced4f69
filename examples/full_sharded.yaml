# temper train examples/full_sharded.yaml
#
# With both batch sizes set, any nproc_per_node gives the same bits on CPUs.

model: HuggingFaceTB/SmolLM2-135M-Instruct
train_dataset: examples/data/chats.jsonl
output_dir: outputs/full_sharded

nproc_per_node: 2
dist_config: {name: fsdp2}
micro_batch_size: 2
global_batch_size: 8
learning_rate: 2e-5
