#!/usr/bin/env bash
# Writes a conda channel with one package, temper. It depends on the conda-forge
# packages whose libraries the program links, as third_party/envs pins them.

# shellcheck source=packaging/stage.sh
source "$(dirname "$(readlink -f "$0")")/stage.sh" "$@"

# Prints a line of the recipe for each of those packages.
dependencies() {
  local linked libraries library package
  linked=$(patchelf --print-needed "${built[@]}")
  libraries=$(needed_libraries "${built[@]}")
  for library in $libraries; do
    grep -qxF "${library##*/}" <<<"$linked" || continue
    [[ $library != */libggml-base.* ]] || continue
    package=$(package_field fn "$library")
    [[ $package ]] || fail "$library is not from conda-forge. Build the archive instead."
    # The file's name is NAME-VERSION-BUILD.conda.
    package=${package%-*}
    grep -h "^${package%-*}=" "$root"/third_party/envs/{arrow,libs,torch}.txt |
      sed -E 's/=([^=]*)=?/ \1.* /' || echo "${package%-*} >=${package##*-}"
  done | sort -u | sed 's/^/    - /'
}

# ggml's one small library is carried in a folder of our own. Depending on its
# package would install all of llama.cpp, and hold the user to our version.
ggml=$(needed_libraries "${built[0]}" | grep /libggml-base)
install -D -t "$stage/lib/temper" "$ggml"
cp -rT "$(package_field extracted_package_dir "$ggml")/info/licenses" "$stage/share/temper/ggml"
# shellcheck disable=SC2016
patchelf --force-rpath --set-rpath '$ORIGIN/../lib/temper:$ORIGIN/../lib' "$stage/bin/temper"

cp "$root/packaging/recipe.yaml" "$work"
dependencies >>"$work/recipe.yaml"
TEMPER_VERSION=$version TEMPER_STAGE=$stage rattler-build build --recipe "$work/recipe.yaml" \
  --output-dir "$work/channel" --channel conda-forge --test skip --quiet
rm -rf "$output/channel"
mkdir "$output/channel"
chmod -R a+rX "$work/channel"
mv "$work"/channel/{linux-64,noarch} "$output/channel"
echo "$output/channel"
