"""Compares Temper's 4-bit codes and scales with those of bitsandbytes."""

import functools
import itertools
import json
import subprocess
from typing import Any

import torch
from bitsandbytes.functional import dequantize_4bit, quantize_4bit
from safetensors.torch import load_file, save_file
from support import Case, parse_arguments, run_cases

PROBE = "bazel-bin/peft/four_bit_probe"


def make_weights(dtype: torch.dtype) -> dict[str, torch.Tensor]:
    torch.manual_seed(0)
    # Rows of differing size, as in a trained model.
    large = torch.randn(960, 2560) * 0.1 * (0.3 * torch.randn(960, 1)).exp()
    # An odd count, a short last block, blocks of zeros and subnormal halves.
    awkward = torch.randn(37, 131)
    awkward[3:5] = 0
    awkward[7:9] *= 1e-6
    return {"large": large.to(dtype), "awkward": awkward.to(dtype)}


def compare(case: Case, code: str, nested: bool, dtype_name: str) -> None:
    weights = make_weights(getattr(torch, dtype_name))
    theirs: dict[str, Any] = {
        name: quantize_4bit(weight, compress_statistics=nested, quant_type=code)
        for name, weight in weights.items()
    }
    tensors = {f"plain.{name}": weight for name, weight in weights.items()}
    for name, (codes, state) in theirs.items():
        tensors[f"stored.{name}"] = codes
        for key, tensor in state.as_dict(packed=True).items():
            tensors[f"stored.{name}.{key}"] = tensor.clone()
    source, result = case.folder / "in", case.folder / "out"
    save_file(tensors, source)
    config = {
        "name": "bnb",
        "quantization_bit": 4,
        "quantization_type": code,
        "double_quantization": nested,
        "compute_dtype": dtype_name,
    }
    seconds = subprocess.check_output([PROBE, source, result, json.dumps(config)])
    ours = load_file(result)

    wrong_codes, wrong_values, gaps = 0, 0, []
    for name, (codes, state) in theirs.items():
        count = codes.numel()
        our_bytes = ours[f"bytes.{name}"]
        wrong_codes += int((our_bytes[:count] != codes.flatten()).sum())
        scales = state.absmax.view(torch.uint8)
        gaps.append((our_bytes[count:][: len(scales)].int() - scales.int()).abs())
        decoded = dequantize_4bit(codes, state).float().flatten()
        our_values = ours[f"decoded.{name}"].view(torch.float32)
        wrong_values += int((our_values != decoded).sum())
    gap = torch.cat(gaps)
    case.expect(f"{wrong_codes} codes differ", wrong_codes == 0)
    case.expect(f"{wrong_values} decoded weights differ", wrong_values == 0)
    equal = float((gap == 0).double().mean())
    case.expect(f"{equal:.2%} of scale bytes equal", equal >= (0.99 if nested else 1))
    case.expect(f"the rest within {int(gap.max())}", int(gap.max()) <= 1)
    rate = sum(weight.numel() for weight in weights.values()) / float(seconds)
    case.findings.append(f"{rate / 1e6:.0f}M weights/s")


def main() -> None:
    settings = itertools.product(
        ["nf4", "fp4"], [False, True], ["float32", "bfloat16", "float16"]
    )
    cases = {
        f"{code} {'nested' if nested else 'plain'} {dtype}": functools.partial(
            compare, code=code, nested=nested, dtype_name=dtype
        )
        for code, nested, dtype in settings
    }
    run_cases(cases, parse_arguments(__doc__, data=False))


if __name__ == "__main__":
    main()
