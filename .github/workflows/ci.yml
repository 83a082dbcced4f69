name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      # Compiled files and clang-tidy's verdicts. The environments install
      # about as fast as they would be restored.
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/temper/disk
            ~/.cache/temper/tidy
          key: build-${{ hashFiles('third_party/envs/*.txt') }}-${{ github.sha }}
          restore-keys: build-${{ hashFiles('third_party/envs/*.txt') }}-
      - run: .ci/run
