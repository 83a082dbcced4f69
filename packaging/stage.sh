# shellcheck shell=bash
# What archive.sh and conda.sh share. Source it with their arguments:
#   TRAINER ARROW_MODULE [OUTPUT_FOLDER]
#
# It leaves bin/temper and its module in $stage, a folder in the scratch folder
# $work, set to find their libraries in lib/.
# shellcheck source=packaging/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

root=${BUILD_WORKSPACE_DIRECTORY:?run this through \`bazel run\`}
built=("$(readlink -f "$1")" "$(readlink -f "$2")")
cd "$BUILD_WORKING_DIRECTORY"
output=$(realpath -m "${3:-$root/dist}")
PATH="$("$root/third_party/install_env.sh" packaging)/bin:$PATH"
version=$("${built[0]}" --version | cut -d ' ' -f 2)

mkdir -p "$output"
# Beside the result, so that it appears by a rename.
work=$(mktemp -d "$output/.work.XXXXXX")
trap 'rm -rf "$work"' EXIT
stage="$work/temper-$version"
install -D "${built[0]}" "$stage/bin/temper"
install -D -t "$stage/lib" "${built[1]}"
install -D -m 644 -t "$stage/share/temper" "$root/LICENSE"
# RPATH, unlike RUNPATH, wins over a user's LD_LIBRARY_PATH.
# shellcheck disable=SC2016
patchelf --force-rpath --set-rpath '$ORIGIN/../lib' "$stage"/bin/* "$stage"/lib/*

# Usage: package_field FIELD LIBRARY
# Prints a field of the record of the conda package that owns a library, if any.
package_field() {
  local records=("${2%/lib/*}"/conda-meta/*.json)
  ((${#records[@]} > 0)) || return 0
  { grep -l "\"lib/${2##*/}\"" "${records[@]}" || true; } |
    xargs -r sed -n -E "s/^ *\"$1\": \"(.*)\",?$/\1/p"
}
