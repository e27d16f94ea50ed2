name: Benchmarks

on:
  pull_request:
  # CodSpeed compares a pull request with the runs on main.
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: benchmarks-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  codspeed:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/cache
      - run: ./dev codspeed build
      - uses: CodSpeedHQ/action@v4
        with:
          mode: simulation
          run: ./dev codspeed run
          token: ${{ secrets.CODSPEED_TOKEN }}

  instructions:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/cache
      - run: ./dev gate
