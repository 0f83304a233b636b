//! `guard-agent sign-policy`.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::Path,
    process::ExitCode,
};

use anyhow::{Context, ensure};
use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use guard_engine::Digest;
use guard_host::{clock::unix_ms, key_file, policy_file};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::cli::SignPolicy;

#[derive(Serialize, Deserialize)]
struct StoredKey {
    #[serde(with = "hex")]
    ed25519_seed: [u8; 32],
}

pub fn run(options: &SignPolicy) -> anyhow::Result<ExitCode> {
    let (key_path, out) = (options.key.as_deref(), &options.out);
    let serial = options.serial.unwrap_or_else(unix_ms);
    let bundle = policy_file::bundle(&options.file, serial)?;
    let key = key_path.map(|path| {
        if options.new_key {
            create_key(path).with_context(|| format!("cannot create {}", path.display()))?;
        }
        read_key(path).with_context(|| format!("cannot use the key {}", path.display()))
    });
    let key = key.transpose()?;
    let document = bundle.write(key.as_ref())?;
    publish(out, &document).with_context(|| format!("cannot write {}", out.display()))?;

    let sha256 = Digest::of(&document).to_string();
    let key = key.map(|key| hex::encode(key.public_key()));
    let report = match (options.json, key) {
        (true, key) => {
            json!({"version": 1, "serial": serial, "sha256": sha256, "key": key}).to_string()
        }
        (false, key) => format!(
            "Wrote {}, serial {serial}. Hosts pin it with\n  extends: {{url: URL, {}}}",
            out.display(),
            key.map_or(format!("sha256: {sha256}"), |key| format!("key: {key}"))
        ),
    };
    writeln!(io::stdout(), "{report}")?;
    Ok(ExitCode::SUCCESS)
}

fn create_key(path: &Path) -> io::Result<()> {
    let ed25519_seed = key_file::random()?;
    key_file::create_in_place(path, &StoredKey { ed25519_seed })
}

fn read_key(path: &Path) -> anyhow::Result<Ed25519KeyPair> {
    let key: StoredKey = key_file::read(path, "it is not one that --new-key made")?;
    Ok(Ed25519KeyPair::from_seed_unchecked(&key.ed25519_seed)?)
}

/// A web server that serves the file never sees half of it.
fn publish(path: &Path, document: &str) -> anyhow::Result<()> {
    ensure!(
        policy_file::is_bundle_or_absent(path),
        "it exists and is not a bundle"
    );
    let temporary = path.with_added_extension(format!("{}.new", std::process::id()));
    File::create_new(&temporary)?.write_all(document.as_bytes())?;
    Ok(fs::rename(temporary, path)?)
}
