"""What Highway compiles a source for.

Nothing older than AVX2 is, and a CPU without it is refused before any such code runs.
"""

FP32_TARGETS = [
    "HWY_BASELINE_TARGETS=HWY_AVX2",
    "HWY_DISABLED_TARGETS='~(HWY_AVX2|HWY_AVX3)'",
]

BF16_TARGETS = [
    "HWY_BASELINE_TARGETS=HWY_AVX2",
    "HWY_DISABLED_TARGETS='~(HWY_AVX2|HWY_AVX3|HWY_AVX3_ZEN4)'",
]
