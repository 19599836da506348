name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 25
    strategy:
      matrix:
        kafka: [embedded, container]
    env:
      SLICEQ_TEST_KAFKA: ${{ matrix.kafka }}
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # conformance installs past releases from the history
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/setup-java@v4
        with:
          distribution: temurin
          java-version: "17"
      - run: make lint test
