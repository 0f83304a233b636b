#!/bin/sh
# What systemd runs in the guest of `cargo xtask test-cluster`.
exec </dev/ttyS0 >/dev/ttyS0 2>&1

export CI=true
export GUARD_MOCK_SERVER=/opt/bin/mock-server
export HOME=/root
export PATH="/opt/bin:$PATH"

prepare() {
    # The checkout's path is compiled into xtask and the tests.
    checkout=$(cat /opt/checkout-path) &&
        mkdir -p "$(dirname "$checkout")" &&
        ln -s /opt/checkout "$checkout" &&
        cp -R /opt/checkout/tests/fixtures/cluster/. /etc &&
        hostname node-1 &&
        # The kubelet looks for the root file system's device under the name that the kernel gave.
        ln -s nvme0n1 /dev/root &&
        systemctl daemon-reload
}

# One at a time, since each test's agent guards the whole guest.
if prepare && xargs e2e --ignored --exact --nocapture --color never --test-threads 1 </opt/tests; then
    echo "guest: success"
else
    journalctl --no-pager --output short-monotonic --lines 100
    tail --lines 50 /var/log/pods/*/*/*.log
    echo "guest: failure"
fi
# Setting the terminal waits until its output has been sent.
stty sane
systemctl poweroff --force --force
