#!/usr/bin/env bash
# Writes an archive that runs wherever it is unpacked: bin/temper, and in lib/
# all that it loads but the C library and the GPU's driver.

# shellcheck source=packaging/stage.sh
source "$(dirname "$(readlink -f "$0")")/stage.sh" "$@"

listing=$(needed_libraries "${built[@]}")
mapfile -t libraries <<<"$listing"
flavour=
for library in "${libraries[@]}"; do
  # LibTorch opens its linear algebra by name, when a delta net first needs it.
  if [[ $library == */libtorch_cuda.so ]]; then
    flavour=-cuda
    linalg=${library%/*}/libtorch_cuda_linalg.so
    libraries+=("$linalg" "$(needed_libraries "$linalg" | grep /libcusolver)")
  fi
  # MKL opens its kernels for the CPU at hand by name.
  if [[ $library == */libmkl_core.so* ]]; then
    libraries+=("${library%/*}"/libmkl_{avx*,def,mc3,vml_*}.so.*)
  fi
done

carry_libraries "${libraries[@]}"
check_nothing_else_is_loaded

archive="temper-$version$flavour-linux-x86_64.tar.gz"
tar --create --directory "$work" --sort=name --owner=0 --group=0 "${stage##*/}" |
  pigz >"$work/$archive"
mv "$work/$archive" "$output"
echo "$output/$archive"
