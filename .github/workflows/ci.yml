name: CI
on: [push, pull_request]
permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include:
          - { versions: newest, constraints: "", script: .ci/run }
          # Old releases have other type stubs, so mypy runs only with the newest.
          - { versions: oldest, constraints: .ci/oldest.txt, script: .ci/tests }
    name: ${{ matrix.versions }} versions
    env:
      PIP_CONSTRAINT: ${{ matrix.constraints && format('{0}/{1}', github.workspace, matrix.constraints) }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: ${{ matrix.script }}
