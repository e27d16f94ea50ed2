# shellcheck shell=bash
# Usage: FOLDER. Installs what it takes to copy the checkout and start ./dev, which installs the rest.
set -euo pipefail
PATH=${CARGO_HOME:-$HOME/.cargo}/bin:$PATH

missing=()
command -v rsync >/dev/null || missing+=(rsync)
command -v cargo >/dev/null || missing+=(rustup)

if ((${#missing[@]} > 0)); then
    apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
    ((EUID == 0)) || apt=(sudo --non-interactive "${apt[@]}")
    echo "Installing ${missing[*]}" >&2
    if ! { "${apt[@]}" update && "${apt[@]}" install --no-install-recommends "${missing[@]}"; } >/dev/null; then
        echo "Please install these on the remote machine: ${missing[*]}" >&2
        exit 1
    fi
fi
mkdir -p "$1/target"
