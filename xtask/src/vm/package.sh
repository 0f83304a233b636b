#!/bin/sh
# What systemd runs in the guest of `cargo xtask test-package`.
exec </dev/ttyS0 >/dev/ttyS0 2>&1

export CI=true
export GUARD_MOCK_SERVER=/opt/test/mock-server

if /opt/test/e2e --ignored --nocapture --color never ecosystem::package:: </dev/null; then
    echo "guest: success"
else
    journalctl --no-pager --output short-monotonic --lines 100 --unit guard-agent
    echo "guest: failure"
fi
# Setting the terminal waits until its output has been sent.
stty sane
systemctl poweroff --force --force
