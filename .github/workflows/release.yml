name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/test.yml

  # No cache, so that a release is built from its sources alone.
  package:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup toolchain install
      # The binary needs a glibc as new as the one that it is built with, so it is built in an older system.
      - run: |
          docker run --rm --interactive --env GITHUB_REF_NAME --env MAX_GLIBC=2.35 --workdir /src --volume "$PWD:/src" \
              --volume "$HOME/.cargo:/root/.cargo" --volume "$HOME/.rustup:/root/.rustup" ubuntu:22.04 bash -e <<'END'
          {
              apt-get update -qq
              apt-get install -qq --no-install-recommends ca-certificates git
              git config --global safe.directory /src
              ./dev package "$GITHUB_REF_NAME"
          } </dev/null
          END
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: target/package/*.tar.gz*
          if-no-files-found: error

  # The only job that may write runs none of the repository's code.
  publish:
    needs: [test, package]
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes ./*.tar.gz*
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
