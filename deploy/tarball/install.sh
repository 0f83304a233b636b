#!/bin/sh
# Installs or upgrades guard-agent under /usr/local, and starts it. Run it as root.
set -eu
cd "$(dirname "$0")"

# An agent that refuses the policy would leave the sessions waiting for one that starts.
usr/local/bin/guard-agent validate >/dev/null

# `install` makes a new file, so a running agent keeps its own.
find usr -type f | while read -r file; do
    mode=644
    case $file in usr/local/bin/* | */uninstall.sh) mode=755 ;; esac
    install -D -m $mode "$file" "/$file"
done
find etc -type f | while read -r file; do
    [ -e "/$file" ] || install -D -m 644 "$file" "/$file"
done
[ -e /etc/guard-agent/policy.d ] || install -d /etc/guard-agent/policy.d

if [ ! -d /run/systemd/system ]; then
    echo "guard-agent: installed. With no systemd, start it yourself: guard-agent run --as-init --host"
    exit 0
fi
systemd-sysusers guard-agent.conf
systemctl daemon-reload
systemctl --quiet enable guard-agent.service
# Never a stop and then a start: only a restart hands the sessions over.
systemctl restart guard-agent.service
echo "guard-agent: installed and running."
