#!/usr/bin/env bash
# Usage: packaging/check.sh archive|clone|conda|gpu_check|wheel|workspace
#
# Installs Temper in one of the ways of docs/install.md, or as the bundle of the
# GPU check, and uses it from a scratch folder.
set -euo pipefail
shopt -s inherit_errexit

root=$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")
cd "$root"
cache=$(dirname "$(dirname "$(third_party/install_env.sh bazel)")")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# Runs a command that cannot see the build's cache.
without_cache() {
  # shellcheck disable=SC2016
  unshare --map-root-user --mount sh -c 'mount -t tmpfs none "$0" && exec "$@"' "$cache" "$@"
}

# Usage: use COMMAND...
# The quick start with a fresh download, MKL's kernels, the Parquet module, and ggml.
use() {
  cd "$scratch"
  export HF_HUB_CACHE="$scratch/hub"
  "$@" | grep '^After: '
  ls "$HF_HUB_CACHE"/models--*/snapshots/*/model.safetensors
  local model="model=$root/models/testdata/llama"
  "$@" train "$model" train_dataset=outputs/quick-start/example.jsonl max_steps=2 \
    kernel_config=reference nproc_per_node=2 output_dir=reference
  "$@" batches "$model" "train_dataset=$root/data/files/testdata/types.parquet" \
    'columns={text: coded}' max_steps=1 | grep -c input_ids
  "$@" export reference/run.yaml gguf=reference.gguf
}

check_archive() {
  local archive
  archive=$(tools/bazel run //packaging:archive -- "$scratch")
  mkdir "$scratch/my programs"
  tar -xf "$archive" -C "$scratch/my programs" --strip-components=1
  ln -s "$scratch/my programs/bin/temper" "$scratch/temper"
  use without_cache "$scratch/temper"
}

check_conda() {
  local channel installer
  channel=$(tools/bazel run //packaging:conda -- "$scratch")
  installer=$(type -P micromamba || type -P mamba || type -P conda || ls "$cache"/micromamba-*/micromamba)
  MAMBA_ROOT_PREFIX="$cache/mamba" CONDA_PKGS_DIRS="$cache/mamba/pkgs" "$installer" create --yes \
    --prefix "$scratch/env" --override-channels -c "file://$channel" -c conda-forge temper
  use without_cache "$scratch/env/bin/temper"
}

# The environments are made from this machine's Python, which is not in the cache.
check_wheel() {
  local wheel torch
  wheel=$(tools/bazel run --config=cuda //packaging:wheel -- "$scratch")
  cd "$scratch"
  python3 -m venv with-pip
  with-pip/bin/pip install --quiet "$wheel" uv==0.9.5
  use without_cache with-pip/bin/temper

  # This one borrows PyTorch from the first, and has none until then.
  with-pip/bin/uv venv --quiet --python with-pip/bin/python "with uv"
  with-pip/bin/uv pip install --quiet --no-cache --python "with uv" --no-deps "$wheel"
  { "with uv/bin/temper" --version 2>&1 || true; } | grep 'environment has none'
  torch=$(echo "$scratch"/with-pip/lib/*/site-packages/torch)
  echo "${torch%/*}" >"$(echo "with uv"/lib/*/site-packages)/pytorch.pth"
  without_cache "with uv/bin/temper" train reference/run.yaml output_dir=again

  # uv can install links into its cache in place of files.
  with-pip/bin/uv venv --quiet --python with-pip/bin/python linked
  with-pip/bin/uv pip install --quiet --cache-dir uv-cache --link-mode symlink --python linked \
    --no-deps "$wheel"
  mkdir uv-cache/torch
  cp -al "$torch" uv-cache/torch
  cp -as "$scratch/uv-cache/torch/torch" "${torch%/*}/nvidia" linked/lib/*/site-packages
  without_cache linked/bin/temper train reference/run.yaml output_dir=linked-run

  sed -i "s/+cu[0-9]*'/+cpu'/" "$torch/version.py"
  { with-pip/bin/temper --version 2>&1 || true; } | grep 'environment has .*+cpu'
}

# Without a GPU, the bundle runs every step that needs none.
check_gpu_check() {
  tools/gpu/check.py pack "$scratch/bundle.tar.gz"
  cd "$scratch"
  tar -xf bundle.tar.gz
  python3 -m venv env
  env/bin/pip install --quiet "torch==$(cut -d + -f 1 temper-gpu-check/torch_version.txt)" \
    "$(grep -o 'transformers==.*' "$root/third_party/envs/peer.txt")"
  without_cache env/bin/python temper-gpu-check/tools/gpu/check.py run report.md || {
    cat report.md
    return 1
  }
}

# Runs in a subshell, so that the clone's Bazel server and outputs go with it.
check_clone() (
  git clone --quiet "file://$root" "$scratch/clone"
  cd "$scratch/clone"
  trap 'tools/bazel clean --expunge' EXIT
  tools/bazel run //tools:trainer | grep '^After: '
)

check_workspace() (
  cd examples/workspace
  trap 'tools/bazel clean --expunge' EXIT
  tools/bazel build //...
  for source in use_*.cc; do "bazel-bin/${source%.cc}"; done | diff expected_output.txt -
  if [[ -e $(tools/bazel info output_base)/external/libtorch ]]; then
    echo "error: the example fetched LibTorch." >&2
    exit 1
  fi
)

"check_${1:?usage: packaging/check.sh archive|clone|conda|gpu_check|wheel|workspace}"
echo "The check of $1 passed."
