# shellcheck shell=bash
# What every script that packs the programs needs. Source it first.
set -euo pipefail
shopt -s inherit_errexit nullglob

fail() {
  echo "error: $*" >&2
  exit 1
}

# Usage: needed_libraries PROGRAM...
# Prints the path of each library that they load, directly or not, apart from
# the system's. Of two with one name, the first program's is the one in use.
needed_libraries() {
  local listing
  listing=$(env -u LD_LIBRARY_PATH ldd "$@")
  ! grep 'not found' <<<"$listing" >&2 || fail "the build lacks these libraries."
  awk '$2 == "=>" && $3 !~ /^(\/usr)?\/lib/ && !seen[$1]++ { print $3 }' <<<"$listing"
}

# Usage: torch_packages LISTING
# Prints the folder that holds the CUDA build's PyTorch, given what
# needed_libraries printed for it.
torch_packages() {
  local cuda
  cuda=$(grep '/torch/lib/libtorch_cuda.so$' <<<"$1") ||
    fail "this is made from the CUDA build. Give --config=cuda."
  echo "${cuda%/torch/lib/*}"
}

# Usage: torch_version FOLDER
# Prints the version of the PyTorch in it, such as 2.11.0+cu130.
torch_version() { sed -n "s/^__version__ = '\(.*\)'/\1/p" "$1/torch/version.py"; }
