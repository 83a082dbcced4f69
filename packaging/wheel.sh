#!/usr/bin/env bash
# Writes a wheel: the program, its small libraries, and a launcher. LibTorch and
# CUDA come from the PyTorch wheel that it was built against.

# shellcheck source=packaging/stage.sh
source "$(dirname "$(readlink -f "$0")")/stage.sh" "$@"

# The oldest C library that the compiler builds for, and that PyTorch asks for.
glibc=2.28
max_mb=100

listing=$(needed_libraries "${built[@]}")
site=$(torch_packages "$listing")
torch=$(torch_version "$site")
mapfile -t libraries < <(grep -vF "$site/" <<<"$listing")
carry_libraries "${libraries[@]}"
# A wheel holds no links, and would hold a second copy for each.
find "$stage/lib" -type l -delete

tools=$("$root/third_party/install_env.sh" compiler)/bin/x86_64-conda-linux-gnu
newest=$("$tools-readelf" --version-info "$stage"/bin/* "$stage"/lib/* |
  sed -n 's/.*Name: GLIBC_\([0-9.]*\) .*/\1/p' | sort --version-sort | tail -n 1)
printf '%s\n' "$newest" $glibc | sort --version-sort --check=quiet ||
  fail "a library needs glibc $newest, but the wheel's tag promises $glibc."

# shellcheck disable=SC2016
patchelf --force-rpath "$stage/bin/temper" --set-rpath \
  '$ORIGIN/../lib:$ORIGIN/../../torch/lib:$ORIGIN/../../nvidia/cu13/lib'
LD_LIBRARY_PATH="$site/torch/lib:$site/nvidia/cu13/lib" check_nothing_else_is_loaded "$site/"

package=$work/wheel/temper_finetune
info=$package-$version.dist-info
mkdir -p "$package" "$info"
mv "$stage"/{bin,lib} "$package"
mv "$stage/share/licenses" "$info"
mv "$stage/share/temper/LICENSE" "$info/licenses"
cp "$root/packaging/launcher.py" "$package/__main__.py"
touch "$package/__init__.py"
echo "$torch" >"$package/torch_version.txt"
cat >"$info/METADATA" <<END
Metadata-Version: 2.4
Name: temper-finetune
Version: $version
Summary: Fine-tunes Hugging Face models from one C++ binary
$(find "$info/licenses" -type f -printf 'License-File: %P\n' | sort)
Requires-Python: >=3.10
Requires-Dist: torch==${torch%+*}
Description-Content-Type: text/markdown

$(cat "$root/README.md")
END
cat >"$info/WHEEL" <<END
Wheel-Version: 1.0
Generator: temper
Root-Is-Purelib: false
Tag: py3-none-manylinux_${glibc/./_}_x86_64
END
cat >"$info/entry_points.txt" <<END
[console_scripts]
temper = temper_finetune.__main__:main
END

wheel pack --dest-dir "$work" "$work/wheel" >/dev/null
packed=("$work"/*.whl)
size=$(stat --format=%s "${packed[0]}")
((size < max_mb * 1000000)) || fail "the wheel has $((size / 1000000)) MB, and PyPI takes $max_mb."
mv "${packed[0]}" "$output"
echo "$output/${packed[0]##*/}"
