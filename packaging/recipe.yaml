# The start of the recipe. conda.sh adds the libraries at the end.
package:
  name: temper
  version: ${{ env.get("TEMPER_VERSION") }}

source:
  path: ${{ env.get("TEMPER_STAGE") }}
  use_gitignore: false

build:
  script: cp -r bin lib share "$PREFIX"
  dynamic_linking:
    binary_relocation: false

about:
  summary: Fine-tunes Hugging Face models from one C++ binary
  license: Apache-2.0
  license_file: share/temper/LICENSE

requirements:
  run:
    - __glibc >=2.28
