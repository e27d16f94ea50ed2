name: Cache
description: Keeps cargo's builds, and the tools, drivers and Cassandra jars that ./dev fetches
runs:
  using: composite
  steps:
    - uses: Swatinem/rust-cache@v2
      with:
        cache-directories: ~/.cache/shotover
        save-if: ${{ github.ref == 'refs/heads/main' }}
