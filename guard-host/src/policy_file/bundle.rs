//! A base as it is published: its layers and their named files in one document, under one pin.
//!
//! The first line is the format's name and version, the second a signature, and the rest JSON.

use std::{collections::BTreeMap, fs::File, io::Read, path::Path};

use anyhow::{Context, bail, ensure};
use aws_lc_rs::signature::Ed25519KeyPair;
use guard_engine::{BasePin, Digest, Layer};
use serde::{Deserialize, Serialize};

use super::{compiler::Outliner, reader::is_absent};

pub const MAX_BUNDLE_BYTES: usize = 8 << 20;
const FORMAT: &str = "guard-agent policy bundle ";
/// It is signed too, so that nothing else that a key has signed can pass for a bundle.
const FIRST_LINE: &str = "guard-agent policy bundle 1\n";
const UNSIGNED: &str = "unsigned";

/// The layers of a published policy, with a serial that only goes up.
#[derive(Serialize, Deserialize)]
pub struct Bundle {
    /// A host never goes back to a lower one.
    pub serial: u64,
    layers: Vec<Packed>,
}

#[derive(Serialize, Deserialize)]
struct Packed {
    name: String,
    text: String,
    files: BTreeMap<String, String>,
}

impl Bundle {
    pub fn new(serial: u64, layers: Vec<Layer>) -> anyhow::Result<Self> {
        let pack = |layer: Layer| {
            let files = layer.files.into_iter().map(|(name, content)| {
                let content = content.map_err(anyhow::Error::msg)?;
                anyhow::Ok((name, String::from_utf8(content)?))
            });
            let name = Path::new(&layer.name).file_name().unwrap_or_default();
            anyhow::Ok(Packed {
                name: name.to_string_lossy().into(),
                text: String::from_utf8(layer.text)?,
                files: files.collect::<Result<_, _>>()?,
            })
        };
        let layers = layers.into_iter().map(pack).collect::<Result<_, _>>()?;
        Ok(Self { serial, layers })
    }

    pub fn write(&self, key: Option<&Ed25519KeyPair>) -> anyhow::Result<String> {
        let body = serde_json::to_string_pretty(self)? + "\n";
        let signature = key.map_or(UNSIGNED.into(), |key| {
            hex::encode(key.sign(&signed_part(body.as_bytes())))
        });
        let document = format!("{FIRST_LINE}{signature}\n{body}");
        ensure!(
            document.len() <= MAX_BUNDLE_BYTES,
            "the bundle would be larger than {} MiB",
            MAX_BUNDLE_BYTES >> 20
        );
        Ok(document)
    }

    /// Nothing is parsed before the pin has been checked. A SHA-256 may also pin a plain policy.
    pub fn verify(document: &[u8], pin: &BasePin, outliner: Outliner) -> anyhow::Result<Self> {
        if let BasePin::Sha256(pinned) = pin {
            let found = Digest::of(document);
            ensure!(found == *pinned, "its SHA-256 is {found}, not the pin");
            if !document.starts_with(FORMAT.as_bytes()) {
                return Self::plain(document, outliner);
            }
        }
        let Some(rest) = document.strip_prefix(FIRST_LINE.as_bytes()) else {
            bail!("it is not a bundle of version 1: make one with `guard-agent sign-policy`");
        };
        let (signature, body) = rest.split_at(memchr::memchr(b'\n', rest).unwrap_or_default());
        let body = body.get(1..).unwrap_or_default();
        if let BasePin::Keys(keys) = pin {
            let signature: [u8; 64] =
                (hex::FromHex::from_hex(signature).ok()).context("it is not signed")?;
            let (signed, signature) = (signed_part(body), signature.into());
            ensure!(
                (keys.iter()).any(|key| key.verify_strict(&signed, &signature).is_ok()),
                "its signature is not that of a pinned key"
            );
        }
        let bundle: Self = serde_json::from_slice(body).context("the bundle is damaged")?;
        ensure!(!bundle.layers.is_empty(), "the bundle has no policy");
        Ok(bundle)
    }

    fn plain(document: &[u8], outliner: Outliner) -> anyhow::Result<Self> {
        let layer = Layer::new("", document);
        let stands_alone =
            |it: guard_engine::LayerOutline| it.extends.is_none() && it.files.is_empty();
        ensure!(
            outliner(&layer)?.is_none_or(stands_alone),
            "it names other files, which the pin would not cover: \
             bundle them with `guard-agent sign-policy`"
        );
        Self::new(0, vec![layer])
    }

    pub fn into_layers(self, origin: &str) -> Vec<Layer> {
        let unpack = |Packed { name, text, files }| {
            let name = match name.is_empty() {
                true => origin.into(),
                false => format!("{origin}#{}", guard_engine::printable(&name)),
            };
            let mut layer = Layer::new(&name, text.as_bytes());
            let files = files.into_iter().map(|(name, it)| (name, Ok(it.into())));
            layer.files.extend(files);
            layer
        };
        self.layers.into_iter().map(unpack).collect()
    }
}

fn signed_part(body: &[u8]) -> Vec<u8> {
    [FIRST_LINE.as_bytes(), body].concat()
}

/// Whether a bundle may be written there, as it must not over a policy or a key.
pub fn is_bundle_or_absent(path: &Path) -> bool {
    let mut start = [0; FORMAT.len()];
    let mut read = || File::open(path)?.read_exact(&mut start);
    is_absent(path) || (path.is_file() && read().is_ok() && start == FORMAT.as_bytes())
}
