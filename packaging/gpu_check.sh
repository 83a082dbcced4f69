#!/usr/bin/env bash
# Usage: packaging/gpu_check.sh BUNDLE
#
# The `pack` half of tools/gpu/check.py: builds the programs for CUDA, and packs
# them and their inputs for a machine that has PyTorch.
here=$(dirname "$(readlink -f "$0")")
# shellcheck source=packaging/common.sh
source "$here/common.sh"

max_mib=60
programs=(tools/trainer tools/gpu_test regression/run_case)
inputs=(tools/gpu regression/cases models/testdata models/whisper/testdata)
# What the peer needs beyond Transformers. Installed ones are preferred.
wheels=(peft==0.22.0 accelerate==1.15.0 psutil==7.2.2)
# `check.py run` makes `wheels` a link to the folder that holds PyTorch.
# shellcheck disable=SC2016
search_path='$ORIGIN/../lib:$ORIGIN/../wheels/torch/lib:$ORIGIN/../wheels/nvidia/cu13/lib'

bundle=$(realpath -m "${1:?usage: packaging/gpu_check.sh BUNDLE}")
cd "$here/.."
labels=("${programs[@]/\//:}")
tools/bazel build --config=cuda "${labels[@]/#///}"
strip=$(third_party/install_env.sh compiler)/bin/x86_64-conda-linux-gnu-strip
patchelf=$(third_party/install_env.sh packaging)/bin/patchelf
python=$(third_party/install_env.sh cuda)/bin/python

mkdir -p "${bundle%/*}"
# Beside the result, so that it appears by a rename.
work=$(mktemp -d "${bundle%/*}/.work.XXXXXX")
trap 'rm -rf "$work"' EXIT
stage=$work/temper-gpu-check
mkdir -p "$stage/lib"
cp -rL --parents "${inputs[@]}" "$stage"

# Usage: add FILE NAME
add() {
  "$strip" --strip-unneeded -o "$stage/$2" "$1"
  "$patchelf" --force-rpath --set-rpath "$search_path" "$stage/$2"
}

for program in "${programs[@]}"; do add "bazel-bin/$program" "$program"; done
libraries=$(needed_libraries "${programs[@]/#/bazel-bin/}")
grep -vE '/(torch|nvidia)/' <<<"$libraries" | while read -r library; do
  add "$library" "lib/${library##*/}"
done
"$python" -m pip install --quiet --root-user-action=ignore --no-deps --no-compile \
  --target "$stage/python" "${wheels[@]}"
site=$(torch_packages "$libraries")
torch_version "$site" >"$stage/torch_version.txt"

tar --create --gzip --exclude=__pycache__ --file "$work/bundle" --directory "$work" "${stage##*/}"
size=$(stat --format=%s "$work/bundle")
((size <= max_mib << 20)) || fail "the bundle has $((size >> 20)) MiB, and may have $max_mib."
mv "$work/bundle" "$bundle"
echo "Wrote $bundle ($((size >> 20)) MiB)."
