name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    # Debian has Chromium and MLIR as plain packages. Hatch fetches the matrix's other Pythons.
    container:
      image: python:3.11-bookworm
      # --init reaps the processes that the tests orphan. DataLoader workers need shared memory.
      options: --init --shm-size 2g
    env:
      # The CPU build of torch, which is gigabytes smaller than the default.
      PIP_FIND_LINKS: https://download.pytorch.org/whl/cpu/torch/
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          persist-credentials: false
      - run: git config --global --add safe.directory '*'
      - if: github.event_name == 'push' || github.event_name == 'pull_request'
        run: .ci/run
      - if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
        run: .ci/run --full
