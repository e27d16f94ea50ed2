# shellcheck shell=sh
# Usage: SECONDS FILE. Powers off, which terminates the instance, that long after the first boot.
# The time is absolute: `--on-active` starts again at every daemon-reload, and `shutdown +N` at a reboot.
now=$(date +%s)
[ -s "$2" ] || echo $((now + $1)) >"$2"
deadline=$(cat "$2")
# A timer that starts after its time never fires, and this one starts later in the boot.
if [ $((deadline - now)) -lt 60 ] ||
    ! systemd-run --no-block --unit=ec2-cargo-deadline --on-calendar="@$deadline" systemctl poweroff --force; then
    systemctl poweroff --force
fi
