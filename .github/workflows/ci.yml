name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    container:
      # The tests install Debian's packages, and start Docker engines of their own in namespaces.
      image: node:20-bookworm
      options: --privileged --cgroupns=host --init
      # Those engines keep their layers under /var/lib, which must not itself be an overlay.
      volumes:
        - /var/lib
    steps:
      - uses: actions/checkout@v4
        with:
          # The upgrade tests build earlier releases from the history.
          fetch-depth: 0
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: git config --global --add safe.directory "$PWD"
      - run: bash .ci/run
