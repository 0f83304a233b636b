#!/bin/sh
# Removes what install.sh put under /usr/local, and undoes `guard-agent trust install`. Run it as root.
# The policy, the guard-agent user and /var/lib/guard-agent stay.
set -eu

if [ -d /run/systemd/system ]; then
    systemctl --quiet disable --now guard-agent.service || true
fi
# A failure ends the script, while the program that can undo it is still here.
[ ! -e /usr/local/bin/guard-agent ] || /usr/local/bin/guard-agent trust remove

cd /usr/local
rm -rf bin/guard-agent lib/systemd/system/guard-agent.service lib/sysusers.d/guard-agent.conf \
    share/guard-agent share/doc/guard-agent share/man/man1/guard-agent*.1.gz \
    share/bash-completion/completions/guard-agent share/zsh/site-functions/_guard-agent \
    share/fish/vendor_completions.d/guard-agent.fish
[ ! -d /run/systemd/system ] || systemctl daemon-reload
echo "guard-agent: removed. Receipts, signing keys and pins are kept in /var/lib/guard-agent."
