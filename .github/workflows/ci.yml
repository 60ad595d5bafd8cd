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
  run:
    runs-on: ubuntu-latest
    # Debian, because Ubuntu's chromium package is only a stub for a snap.
    container: python:3.11-bookworm
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      - uses: actions/setup-go@v5
        with:
          go-version: stable
          cache: false
      - name: Build actionlint
        run: GOBIN=/usr/local/bin go install github.com/rhysd/actionlint/cmd/actionlint@v1.7.12
      - run: .ci/run

  quick:
    name: Quick tests, ${{ matrix.os }}, Python ${{ matrix.python }}
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, windows-latest, macos-latest]
        # The oldest that is declared, and the newest that is released.
        python: ["3.11", "3.x"]
        exclude:
          # The job above has it.
          - {os: ubuntu-latest, python: "3.11"}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
          check-latest: true
      - run: python -m pip install -e ".[test]"
      - name: Use the command, with the system's own encoding
        run: lowerlens report sample_artifacts/bert.1.etdp.gz -o "${{ runner.temp }}/a report.html"
      - run: python -m pytest -n logical
        # On Windows this is Git's, whose `cp` stands in for a runner in some tests.
        shell: bash
        env:
          # The tests read their own files without naming an encoding.
          PYTHONUTF8: "1"
