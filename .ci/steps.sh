# shellcheck shell=bash
# What run and full share: steps that are timed, and that go on after a failure.
set -euo pipefail
shopt -s nullglob
cd "$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")"

summary=()
failures=0

step() {
  local start=$SECONDS verdict=ok
  echo "=== $*"
  "$@" || {
    verdict=FAILED
    failures=$((failures + 1))
  }
  summary+=("$(printf '%-6s %5d s  %s' "$verdict" $((SECONDS - start)) "$*")")
}

# Runs a script with the Python that has Transformers and the other references.
peer() {
  local prefix
  prefix=$(third_party/install_env.sh peer) && "$prefix/bin/python" "$@"
}

# Runs such scripts two at a time, since each mostly uses one core.
peers() {
  local prefix
  prefix=$(third_party/install_env.sh peer) || return
  # shellcheck disable=SC2016  # The inner shell expands these.
  printf '%s\0' "$@" | OMP_NUM_THREADS=1 xargs -0 -n 1 -P 2 bash -c '
    output=$("$0" "$1" 2>&1) && verdict=ok || verdict=FAILED
    printf "%s\n" "--- $1: $verdict in $SECONDS s" "$output"
    [[ $verdict == ok ]]' "$prefix/bin/python"
}

finish() {
  printf '%s\n' "=== Summary" "${summary[@]}" "$failures failed, in $SECONDS s"
  exit $((failures > 0))
}
