//! Each program's options, as its own help lists them.

use super::options::Options;

/// npm takes any of its settings as an option. `$own` are those that npx reads differently.
macro_rules! npm {
    ($own:literal, $switches:literal) => {
        Options {
            with_value: concat!(
                $own,
                " --package -c --call -w --workspace -C --prefix -L --location --registry --reg \
                --cache --userconfig --globalconfig --loglevel --logs-dir --logs-max --before \
                --enjoy-by --min-release-age --min-release-age-exclude --allow-directory \
                --allow-file --allow-git --allow-remote --allow-scripts --audit-level --auth-type \
                --ca --cafile --cert --key --cpu --os --libc --fetch-* --git --proxy --https-proxy \
                --noproxy --include --omit --only --install-strategy --local-address --maxsockets \
                --node-gyp --node-options --otp --replace-registry-host --scope --script-shell \
                --shell --tag --umask --user-agent"
            ),
            switches: concat!(
                $switches,
                " -y --yes --no --no-* -q --quiet -s --silent -d --verbose -f --force -g --global \
                --offline --prefer-* --ignore-scripts --foreground-scripts --legacy-peer-deps \
                --strict-* --engine-strict --audit --fund --progress --color --json --parseable \
                --update-notifier --package-lock --production --install-links --bin-links \
                --dangerously-allow-all-scripts --timing --unicode -ws --workspaces \
                --include-workspace-root --ignore-existing"
            ),
        }
    };
}

pub const NPX: Options = npm!("-p -n --node-arg --npm", "");
pub const NPM: Options = npm!("", "-p -n");

pub const PNPM: Options = Options {
    with_value: "-p --package --allow-build --cpu --os --libc --env-file -C --dir --store-dir \
        --state-dir --npmrc-auth-file --workspace-packages --registry --https-proxy --http-proxy \
        --no-proxy --reporter --loglevel -F --filter --filter-prod --test-pattern \
        --changed-files-ignore-pattern --workspace-concurrency",
    switches: "-c --shell-mode -y --yes -s --silent --color --no-* --ignore-workspace --stream \
        --aggregate-output --use-stderr -r --recursive -w --workspace-root --fail-if-no-match \
        --include-workspace-root --sort --reverse --parallel --offline --prefer-offline",
};

pub const YARN: Options = Options {
    with_value: "-p --package --cwd",
    switches: "-q --quiet -s --silent",
};

pub const BUNX: Options = Options {
    with_value: "-p --package --cwd --env-file --minimum-release-age --registry --ca",
    switches: "-b --bun -y --yes --no-* --use-* --trust --ignore-scripts --verbose --silent",
};

/// Of `uv run` and `uv tool run`.
pub const UV: Options = Options {
    with_value: "--from -w --with --with-editable --with-requirements -c --constraint \
        --constraints -b --build-constraint --build-constraints --override --overrides --env-file \
        --python-platform --torch-backend --index --default-index -i --index-url \
        --extra-index-url -f --find-links --index-strategy --keyring-provider -P \
        --upgrade-package --upgrade-group --resolution --prerelease --prerelease-package \
        --fork-strategy --exclude-newer --exclude-newer-package --no-sources-package \
        --reinstall-package --link-mode -C --config-setting --config-settings \
        --config-settings-package --no-build-isolation-package --no-build-package \
        --no-binary-package --cache-dir --refresh-package -p --python --python-preference --color \
        --tls-ca-store --allow-insecure-host --trusted-host --directory --project --config-file \
        --preview-features --extra --no-extra --group --no-group --only-group \
        --no-editable-package --package",
    switches: "--no-* --isolated --lfs -U --upgrade --reinstall --compile-bytecode \
        --require-build-hashes -n --refresh --managed-python -q --quiet -v --verbose \
        --system-certs --native-tls --offline --preview --pre --all-* --only-dev --dev --exact \
        --active --locked --frozen",
};

pub const PIPX: Options = Options {
    with_value: "--spec --with --python --python-args --fetch-python -i --index-url --pip-args \
        --cooldown --backend",
    switches: "-q --quiet -v --verbose --no-* --skip-maintenance --global --refresh --path \
        --pypackages --fetch-missing-python --system-site-packages -e --editable",
};

/// Node's other options, and all of V8's, have their value attached.
pub const NODE: Options = Options {
    with_value: "-e --eval -p --print -r --require --import --loader --experimental-loader -C \
        --conditions --env-file --env-file-if-exists --title --allow-fs-read --allow-fs-write \
        --cpu-prof-* --heap-prof-* --heapsnapshot-* --diagnostic-dir --disable-proto \
        --disable-warning --dns-result-order --experimental-default-type --experimental-policy \
        --experimental-config-file --icu-data-dir --input-type --inspect-port --debug-port \
        --inspect-publish-uid --localstorage-file --max-http-header-size --openssl-config \
        --network-family-autoselection-attempt-timeout --redirect-warnings --report-dir \
        --report-directory --report-filename --report-signal --secure-heap --secure-heap-min \
        --snapshot-blob --tls-cipher-list --tls-keylog --trace-event-* --unhandled-rejections \
        --use-largepages --v8-pool-size --watch-path",
    switches: "-*",
};

pub const BUN: Options = Options {
    with_value: "-e --eval -p --print -r --preload --require --import --cwd --config --env-file -F \
        --filter --shell --elide-lines --watch-kill-signal --cpu-prof-name --cpu-prof-dir \
        --cpu-prof-interval --heap-prof-name --heap-prof-dir --heap-prof-interval --install --port \
        --conditions --fetch-preconnect --max-http-header-size --dns-result-order \
        --redirect-warnings --disable-warning --title --unhandled-rejections --console-depth \
        --user-agent --main-fields --extension-order --tsconfig-override -d --define --drop \
        --feature -l --loader --jsx-factory --jsx-fragment --jsx-import-source --jsx-runtime",
    switches: "-*",
};

/// Deno's permissions, `--env-file` and the like take a value only after `=`.
pub const DENO: Options = Options {
    with_value: "-p --package -c --config --cert --ext --import-map --node-modules-linker \
        --min-dep-age --minimum-dependency-age --inspect-publish-uid --location --seed --preload \
        --require --conditions --port --host --cwd -f --filter -j --jobs -L --log-level",
    switches: "-*",
};

/// Of Docker, Podman and nerdctl, before the subcommand.
pub const CONTAINER_RUNTIME: Options = Options {
    with_value: "--config -c --context --connection -H --host -l --log-level --tlscacert --tlscert \
        --tlskey --cgroup-manager --conmon --events-backend --hooks-dir --identity -n --namespace \
        --network-* --root --runroot --runtime --runtime-flag --ssh --storage-* --tmpdir --url \
        --volumepath",
    switches: "-D --debug --tls --tlsverify --noout -r --remote --syslog",
};

/// Of their `run`.
pub const CONTAINER_RUN: Options = Options {
    with_value: "--add-host --annotation --arch -a --attach --authfile --blkio-* --cap-* \
        --cgroup* --chrootdirs --cidfile --conmon-pidfile -c --cpu* --creds --cert-dir \
        --decryption-key --detach-keys --device* --dns* --domainname --entrypoint -e --env \
        --env-file --env-merge --expose --gidmap --gpus --group-* --health-* -h --hostname \
        --hosts-file --hostuser --image-volume --init-path --io-* --ip --ip6 --ipc --isolation \
        --kernel-memory -l --label --label-file --link --link-local-ip --log-* --mac-address -m \
        --memory* --mount --name --net --net-alias --network --network-alias --oom-score-adj --os \
        --passwd-entry --personality --pid --pidfile --pids-limit --platform --pod --pod-id-file \
        --preserve-fd* -p --publish --pull --rdt-class --requires --restart --retry* --runtime \
        --sdnotify --seccomp-policy --secret --security-opt --shm-size* --stop-* --storage-opt \
        --subgidname --subuidname --sysctl --systemd --timeout --tmpfs --tz --uidmap --ulimit \
        --umask --unsetenv -u --user --userns --uts --variant -v --volume --volume-driver \
        --volumes-from -w --workdir",
    switches: "-d --detach -i --interactive -t --tty -P --publish-all -q --quiet --rm --rmi --init \
        --no-* --disable-content-trust --oom-kill-disable --privileged --read-only \
        --read-only-tmpfs --sig-proxy --use-api-socket --env-host --http-proxy --passwd --replace \
        --rootfs --tls-verify --unsetenv-all",
};
