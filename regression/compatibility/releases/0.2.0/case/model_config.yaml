TEST_TYPE: regular
MODEL_ARGS: {model: base, train_dataset: chats.jsonl}
METRICS: [lm loss, eval loss, grad-norm, weights-sha256]
