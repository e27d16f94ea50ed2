# shellcheck shell=bash
# Waits for the first boot to end, and checks that the instance will terminate itself.
cloud-init status --wait >/dev/null
# Code 2 stands for warnings.
if (($? == 1)); then
    sudo --non-interactive tail -n 30 /var/log/cloud-init-output.log >&2
    exit 1
fi
if ! systemctl is-active --quiet ec2-cargo-deadline.timer; then
    echo "The timer that terminates this instance is not running" >&2
    exit 1
fi
