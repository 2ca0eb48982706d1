name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      matrix:
        python: ["3.11", "3.13"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - name: Build the base image for the container tests
        run: |
          docker build --tag soma-test/base:bookworm - <<'DOCKERFILE'
          FROM debian:bookworm-slim
          RUN apt-get update && apt-get install -y --no-install-recommends \
              ca-certificates git patch procps python3 python3-venv
          DOCKERFILE
      # The SWE-bench data is not in this repository, so the tests that need it must be able to skip.
      - run: CI=false scripts/test --full
