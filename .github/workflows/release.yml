name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    strategy:
      matrix:
        include:
          - package: wheel
            options: --config=cuda
          - package: archive
          - package: conda
    steps:
      - uses: actions/checkout@v4
      - name: Check that the tag is the program's version
        run: grep -F "kVersion = \"${GITHUB_REF_NAME#v}\"" cli/program.h
      - name: Make room for CUDA, and allow the namespaces of the check
        run: |
          sudo rm -rf /usr/local/lib/android /usr/share/dotnet
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: packaging/check.sh ${{ matrix.package }}
      - run: tools/bazel run ${{ matrix.options }} //packaging:${{ matrix.package }}
      # A conda package that is installed without its channel gets no dependencies.
      - if: matrix.package == 'conda'
        run: tar -czf "dist/temper-${GITHUB_REF_NAME#v}-conda-channel.tar.gz" -C dist channel
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.package }}
          if-no-files-found: error
          path: |
            dist/*.whl
            dist/*.tar.gz

  # A maintainer reads the draft, and publishes it.
  draft:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          path: dist
      - env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          find dist -type f -print0 |
            xargs -0 gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes
