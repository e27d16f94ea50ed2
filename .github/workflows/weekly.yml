name: Weekly

on:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  fuzz:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/cache
      - run: ./dev fuzz
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: failing-inputs
          path: shotover/fuzz/artifacts

  simulate:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/cache
      - run: ./dev simulate

  # The release archive has its own OpenSSL, which is newer than the one that the tests link.
  vendored-openssl:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/cache
      - run: cargo test --locked -p shotover-proxy --features vendored-openssl --test matrix tls_certificates

  audit:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/cache
      - run: ./dev audit
