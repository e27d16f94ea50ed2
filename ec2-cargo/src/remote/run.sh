# shellcheck shell=bash
# Usage: FOLDER COLOUR COMMAND... Runs the command for as long as standard input stays open.
# Without a terminal, sshd would let it run on after the connection ends.
cd "$1" || exit
export PATH=${CARGO_HOME:-$HOME/.cargo}/bin:$PATH CARGO_TERM_COLOR=$2
shift 2

# Job control gives the command a process group of its own.
set -m
(exec -- "$@") </dev/null &
job=$!
set +m
(
    read -r _
    kill -TERM -- "-$job"
) <&0 &>/dev/null &
watcher=$!

wait "$job"
code=$?
kill "$watcher" 2>/dev/null
# The results are fetched from here, even after `cargo clean`.
mkdir -p target
exit "$code"
