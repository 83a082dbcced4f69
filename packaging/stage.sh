# shellcheck shell=bash
# What archive.sh, conda.sh and wheel.sh share. Source it with their arguments:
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

# Usage: carry_libraries LIBRARY...
# Copies them into lib/, and their licences into share/licenses.
carry_libraries() {
  local library copy package record wheel
  mkdir "$stage/share/licenses"
  for library in "$@"; do
    copy="$stage/lib/${library##*/}"
    install "$library" "$copy"
    # shellcheck disable=SC2016
    [[ $(patchelf --print-rpath "$copy") =~ ^(\$ORIGIN(/\.?)?)?$ ]] ||
      patchelf --force-rpath --set-rpath '$ORIGIN' "$copy"
    # ldd shows one name of a library that has two: libgomp is a link to libomp.
    find -L "${library%/*}" -maxdepth 1 -samefile "$library" ! -name "${library##*/}" \
      -exec sh -c 'ln -sfn "$0" "$1/${2##*/}"' "${library##*/}" "$stage/lib" {} \;
    package=$(package_field extracted_package_dir "$library")
    if [[ $library == */site-packages/* ]]; then
      # A wheel's record lists its files.
      record=$(grep -l "/${library##*/}," "${library%%/site-packages/*}"/site-packages/*/RECORD)
      wheel=$(basename "${record%.dist-info/*}")
      mkdir -p "$stage/share/licenses/$wheel"
      find "${record%/*}" -type f \( -iname 'licen[cs]e*' -o -name 'NOTICE*' \) \
        -exec cp -t "$stage/share/licenses/$wheel" {} +
    elif [[ -d $package/info/licenses ]]; then
      cp -rT "$package/info/licenses" "$stage/share/licenses/${package##*/}"
    elif [[ -d ${library%/lib/*}/share/licenses ]]; then
      cp -rT "${library%/lib/*}/share/licenses" "$stage/share/licenses"
    fi
  done
}

# Usage: check_nothing_else_is_loaded [FOLDER]
# Apart from the C library and the GPU's driver, nothing may come from this
# machine, which the user's need not resemble. Libraries in FOLDER are allowed.
check_nothing_else_is_loaded() {
  local loaded
  # Outside the condition, where a failure of ldd would read as nothing found.
  loaded=$(ldd "$stage"/bin/* "$stage/lib/${built[1]##*/}" "$stage"/lib/libtorch*.so)
  if grep '=>' <<<"$loaded" | grep -vF -e "$stage/" -e "${1:-$stage/}" |
    grep -vE '\slib(c|cuda|dl|m|pthread|resolv|rt|util)\.so' >&2; then
    fail "the package would lack these libraries."
  fi
}
