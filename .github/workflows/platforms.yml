# The tests of `make ports` on real machines. THIS WORKFLOW HAS NOT BEEN RUN: see docs/platforms.md.
name: Platforms

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  reference:
    name: The wheel, and the pixels of Linux on x86-64
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: |
          python -m pip wheel --no-deps --wheel-dir build/ports/wheel .
          python -m pip install build/ports/wheel/metol-*.whl pytest
          mkdir build/ports/reference
          python -m tests.ports.shoot build/ports/reference
      - uses: actions/upload-artifact@v4
        with:
          name: reference
          path: build/ports

  test:
    name: ${{ matrix.runner }}
    needs: reference
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 25
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: windows-2025, python: x64 }
          - { runner: windows-11-arm, python: x64 } # Exiv2 has no wheel for Arm there.
          - { runner: macos-15, python: arm64 }
          - { runner: macos-15-intel, python: x64 }
          - { runner: ubuntu-24.04-arm, python: arm64 }
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
          architecture: ${{ matrix.python }}
      - uses: actions/download-artifact@v4
        with:
          name: reference
          path: build/ports
      - run: python -m pip install --only-binary ":all:" "$(echo build/ports/wheel/metol-*.whl)[heic,web]" psutil pytest pytest-timeout
      - run: python .ci/ports/check.py all
        env:
          METOL_REFERENCE: build/ports/reference
