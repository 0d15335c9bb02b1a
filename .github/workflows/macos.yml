# Builds on Apple silicon and holds the Metal back end against the reference. A hosted runner is a virtual machine whose
# GPU may be older than any that the back end takes, so name a real Mac in the repository variable MACOS_RUNNER.
name: macOS
on: [push, pull_request, workflow_dispatch]
permissions:
  contents: read
jobs:
  metal:
    runs-on: ${{ vars.MACOS_RUNNER || 'macos-26' }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: brew install openssl
      - run: make build
      - run: build/bin/skerry devices
      - run: build/bin/skerry check --device cpu
      - run: build/bin/skerry check --device metal
        env:
          MTL_DEBUG_LAYER: "1"
      - run: build/bin/skerry check --device metal
        env:
          SKERRY_METAL_TENSOR_DISABLE: "1"
      - run: make run
