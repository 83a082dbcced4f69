#!/usr/bin/env bash
# Writes an archive that runs wherever it is unpacked: bin/temper, and in lib/
# all that it loads but the C library and the GPU's driver.

# shellcheck source=packaging/stage.sh
source "$(dirname "$(readlink -f "$0")")/stage.sh" "$@"

listing=$(needed_libraries "${built[@]}")
mapfile -t libraries <<<"$listing"
flavour=
for library in "${libraries[@]}"; do
  if [[ $library == */libtorch_cuda.so ]]; then flavour=-cuda; fi
  # MKL opens its kernels for the CPU at hand by name.
  if [[ $library == */libmkl_core.so* ]]; then
    libraries+=("${library%/*}"/libmkl_{avx*,def,mc3,vml_*}.so.*)
  fi
done

mkdir "$stage/share/licenses"
for library in "${libraries[@]}"; do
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

# Nothing else may come from this machine, which the user's need not resemble.
if ldd "$stage"/bin/* "$stage/lib/${built[1]##*/}" | grep '=>' | grep -vF "$stage/" |
  grep -vE '\slib(c|cuda|dl|m|pthread|resolv|rt|util)\.so' >&2; then
  fail "the archive would lack these libraries."
fi

archive="temper-$version$flavour-linux-x86_64.tar.gz"
tar --create --directory "$work" --sort=name --owner=0 --group=0 "${stage##*/}" |
  pigz >"$work/$archive"
mv "$work/$archive" "$output"
echo "$output/$archive"
