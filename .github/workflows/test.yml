name: Test

on:
  pull_request:
  push:
    branches: [main]
  workflow_call:

permissions:
  contents: read

concurrency:
  group: test-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    name: Cassandra 3.11 to 6.0 in Docker
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/cache
      - name: Install the C++ driver
        run: /home/linuxbrew/.linuxbrew/bin/brew install cassandra-cpp-driver
      # For the tests of the Helm chart: Kubernetes comes from conda-forge, and runs in a namespace of its own.
      - uses: mamba-org/setup-micromamba@v2
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: ./dev test --full
        env:
          SHOTOVER_TEST_CLUSTER: docker
          SHOTOVER_TEST_FEATURES: cassandra-cpp
          RUSTFLAGS: >-
            -L /home/linuxbrew/.linuxbrew/opt/cassandra-cpp-driver/lib
            -L /home/linuxbrew/.linuxbrew/opt/libuv/lib
            -C link-arg=-Wl,-rpath,/home/linuxbrew/.linuxbrew/opt/cassandra-cpp-driver/lib
            -C link-arg=-Wl,-rpath,/home/linuxbrew/.linuxbrew/opt/libuv/lib
