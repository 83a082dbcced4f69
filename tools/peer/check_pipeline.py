"""A merged chat model answers in Transformers' pipeline(), from its folder alone."""

import shutil

import reference  # noqa: F401  (It quiets Transformers.)
from support import FIXTURES, Case, parse_arguments, run_cases, write_jsonl
from transformers import pipeline

QUESTION = {"role": "user", "content": "What is flux for?"}
ANSWER = {"role": "assistant", "content": "Clean welds."}
# Unlike the model's own, so that only an export that carries it can answer.
TEMPLATE = (
    "{% for m in messages %}[{{ m.role }}] {{ m.content }}<|im_end|>{% endfor %}"
    "{% if add_generation_prompt %}[assistant]{% endif %}"
)


def compare(case: Case) -> None:
    base = shutil.copytree(FIXTURES / "llama_tied", case.folder / "base")
    merged = case.folder / "merged"
    rows = [{"messages": [QUESTION, ANSWER]}]
    job = case.job(
        model=base,
        train_dataset=write_jsonl(case.folder / "rows.jsonl", rows),
        custom_chat_template=TEMPLATE,
        peft_config={"name": "lora", "export_dir": merged},
        learning_rate=1e-2,
        max_steps=60,
    )
    job.train()
    job.run("merge")
    shutil.rmtree(base)
    shutil.rmtree(job.output)

    chat = pipeline("text-generation", str(merged), device="cpu")
    [result] = chat([QUESTION], do_sample=False, max_new_tokens=40)
    said = result["generated_text"][-1]["content"]
    case.expect(
        f"pipeline() says {said!r} and stops", said.strip() == ANSWER["content"]
    )


if __name__ == "__main__":
    run_cases({"merged chat model": compare}, parse_arguments(__doc__, data=False))
