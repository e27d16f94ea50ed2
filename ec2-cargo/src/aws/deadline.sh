# shellcheck shell=sh
# Usage: SECONDS FILE. Powers off, which terminates the instance, that long after the first boot.
# `shutdown +N` would need logind, which is not up yet, and would start counting again after a reboot.
now=$(date +%s)
[ -s "$2" ] || echo $((now + $1)) >"$2"
left=$(($(cat "$2") - now))
[ "$left" -gt 0 ] || left=1
systemd-run --no-block --unit=ec2-cargo-deadline --on-active="$left" systemctl poweroff --force ||
    systemctl poweroff --force
