name: test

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
  test:
    name: ${{ matrix.script }}
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        script: [scripts/test, scripts/portability]
    # The scripts install what they lack. Guests boot the distribution's kernel, and the tests know Debian 12's.
    container:
      # The baseline of instructions was counted with this release.
      image: rust:1.95-bookworm
      # Slurm runs in namespaces of its own, and the tests use userfaultfd and read other processes.
      options: --privileged --init
    steps:
      - uses: actions/checkout@v4
      - run: rustup component add rustfmt clippy
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
          micromamba-binary-path: /usr/local/bin/micromamba
      - uses: Swatinem/rust-cache@v2
        with:
          key: ${{ matrix.script }}
          cache-directories: ~/.cache/verbline
      - run: ${{ matrix.script }}
