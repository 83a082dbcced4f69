"""`init from=FILE` against the defaults of TRL, Transformers and PEFT."""

import dataclasses
import json
import subprocess
from functools import partial
from typing import Any

import yaml
from peft.utils.constants import TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING
from support import TRAINER, Case, Json, TrainerError, parse_arguments, run_cases
from trl import DPOConfig, ModelConfig, RewardConfig, SFTConfig


def convert(case: Case, settings: Json, stage: str) -> Any:
    file = case.folder / "trl.json"
    file.write_text(json.dumps(settings))
    line = [str(TRAINER), "init", f"from={file}", f"stage={stage}"]
    result = subprocess.run(line, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise TrainerError(result.stderr)
    return yaml.safe_load(result.stdout)


def defaults(*configs: Any) -> Json:
    return {
        field.name: field.default
        for config in configs
        for field in dataclasses.fields(config)
        if field.default is not dataclasses.MISSING
    }


def compare(stage: str, config: Any, case: Case) -> None:
    theirs = defaults(config, ModelConfig)
    least = {
        "model_name_or_path": "org/base",
        "dataset_name": "org/data",
        "use_peft": True,
        "load_in_4bit": True,
    }
    ours = convert(case, least, stage)
    batch = theirs["per_device_train_batch_size"]
    dropout = 0 if theirs.get("disable_dropout") else theirs["lora_dropout"]
    expected = {
        "learning_rate": theirs["learning_rate"],
        "num_train_epochs": theirs["num_train_epochs"],
        "micro_batch_size": batch,
        "global_batch_size": batch * theirs["gradient_accumulation_steps"],
        "cutoff_len": theirs["max_length"],
        "max_grad_norm": theirs["max_grad_norm"],
        "seed": theirs["seed"],
        "save_steps": theirs["save_steps"],
        "pref_beta": theirs.get("beta"),
        "lr_scheduler_config": {"name": theirs["lr_scheduler_type"]},
        "optim_config": {"name": "adamw", "weight_decay": theirs["weight_decay"]},
        "peft_config": {
            "name": "lora",
            "r": theirs["lora_r"],
            "lora_alpha": theirs["lora_alpha"],
            "lora_dropout": dropout,
            "target_modules": TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING[
                "llama"
            ],
        },
        "quant_config": {
            "name": "bnb",
            "compute_dtype": theirs["dtype"],
            "quantization_type": theirs["bnb_4bit_quant_type"],
            "double_quantization": theirs["use_bnb_nested_quant"],
        },
    }
    wrong = [key for key, value in expected.items() if ours.get(key) != value]
    case.expect(f"defaults that differ: {wrong}", not wrong)

    # A file that spells out every default must be accepted, and mean the same.
    given = {key: value for key, value in theirs.items() if value is not None}
    spelt_out = convert(case, given | least, stage)
    adam = {"betas": [0.9, 0.999], "eps": 1e-8}  # Temper's defaults.
    expected["optim_config"] |= adam
    expected["peft_config"] |= {"use_rslora": False, "use_dora": False}
    wrong = [key for key, value in expected.items() if spelt_out.get(key) != value]
    case.expect(f"with {len(given)} keys spelt out: {wrong}", not wrong)


if __name__ == "__main__":
    trainers = {"sft": SFTConfig, "dpo": DPOConfig, "rm": RewardConfig}
    run_cases(
        {stage: partial(compare, stage, config) for stage, config in trainers.items()},
        parse_arguments(__doc__, data=False),
    )
