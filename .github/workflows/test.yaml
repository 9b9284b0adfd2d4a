name: Test

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    name: ${{ matrix.command }}
    strategy:
      fail-fast: false
      matrix:
        command: [.ci/run, make test-image]
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    # The test cluster takes its programs from Debian, and makes namespaces and cgroups as root.
    container:
      image: python:3.11-bookworm
      options: --privileged --init
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          fetch-depth: 0  # The upgrade tests build the released version.
      # containerd cannot keep its layers on the container's own overlay.
      - run: TMPDIR="$RUNNER_TEMP" ${{ matrix.command }}
