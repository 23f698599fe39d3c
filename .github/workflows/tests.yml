# The whole suite on each system, with the oldest and the newest versions that the README claims.
name: tests

on:
  push:
  pull_request:

permissions:
  contents: read

jobs:
  test:
    name: ${{ matrix.os }}, ${{ matrix.versions.name }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, windows-latest, macos-latest]
        versions:
          - name: oldest
            python: "3.10"
            torch: torch==2.2.2 torchvision==0.17.2
            others: numpy==1.24.* transformers==4.56.*
          - name: newest
            python: "3.x"
            torch: torch torchvision
            others: numpy transformers
    env:
      TORCH: ${{ matrix.versions.torch }}
      OTHERS: ${{ matrix.versions.others }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.versions.python }}
      - name: Install the CPU build of torch, since PyPI's for Linux brings several GB of CUDA
        if: runner.os == 'Linux'
        run: echo "$TORCH" | xargs pip install --index-url https://download.pytorch.org/whl/cpu
      - name: Install advlab
        run: echo "$TORCH $OTHERS" | xargs pip install -e ".[dev]" timm
      - name: Test
        run: pytest -n 2 --dist loadgroup
