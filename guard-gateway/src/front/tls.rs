//! The gateway's certificate, which follows its files.

use std::{cell::RefCell, fs, io::Read, sync::Arc};

use anyhow::{Context, ensure};
use guard_engine::{Digest, TlsFiles, printable};
use guard_worker::sandbox::outside;
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        ServerConfig,
        crypto::aws_lc_rs::default_provider,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    },
};

const MAX_FILE_BYTES: u64 = 1 << 20;

/// Accepts TLS connections with the newest usable certificate.
pub struct Tls {
    acceptor: RefCell<TlsAcceptor>,
    /// What the files held when last read, so that each fault is logged once.
    seen: RefCell<Option<Digest>>,
}

struct Pem {
    chain: Vec<u8>,
    key: Vec<u8>,
}

impl Tls {
    pub fn load(files: &TlsFiles) -> anyhow::Result<Self> {
        let pem = Pem::read(files)?;
        Ok(Self {
            acceptor: RefCell::new(pem.acceptor(files)?),
            seen: RefCell::new(Some(pem.digest())),
        })
    }

    pub fn acceptor(&self) -> TlsAcceptor {
        self.acceptor.borrow().clone()
    }

    /// Files that are missing, half written or not a pair leave the old certificate in use.
    pub fn renew(&self, files: &TlsFiles) {
        let pem = Pem::read(files);
        let digest = pem.as_ref().ok().map(Pem::digest);
        if self.seen.replace(digest) == digest {
            return;
        }
        match pem.and_then(|pem| pem.acceptor(files)) {
            Ok(acceptor) => {
                self.acceptor.replace(acceptor);
                log::info!(
                    "using the new certificate in {}",
                    printable(&files.certificate)
                );
            }
            Err(error) => log::warn!("keeping the old certificate: {error:#}"),
        }
    }
}

impl Pem {
    fn read(files: &TlsFiles) -> anyhow::Result<Self> {
        let read = |path: &str| {
            let owned = path.to_owned();
            outside(move || read(&owned))
                .with_context(|| format!("cannot read {}", printable(path)))
        };
        Ok(Self {
            chain: read(&files.certificate)?,
            key: read(&files.key)?,
        })
    }

    fn digest(&self) -> Digest {
        Digest::of([&self.chain[..], &self.key].concat())
    }

    /// A parser's error may quote the file, so it is not passed on.
    fn acceptor(&self, files: &TlsFiles) -> anyhow::Result<TlsAcceptor> {
        let chain_file = printable(&files.certificate);
        let key_file = printable(&files.key);
        let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&self.chain).collect();
        let chain = chain.ok().filter(|chain| !chain.is_empty());
        let chain = chain.with_context(|| format!("{chain_file} holds no PEM certificate"))?;
        let key = PrivateKeyDer::from_pem_slice(&self.key).ok();
        let key =
            key.with_context(|| format!("{key_file} holds no unencrypted PEM private key"))?;
        let mut config = ServerConfig::builder_with_provider(Arc::new(default_provider()))
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key)
            .with_context(|| format!("cannot use {key_file} as the key of {chain_file}"))?;
        config.alpn_protocols = vec![b"http/1.1".into()];
        Ok(Arc::new(config).into())
    }
}

fn read(path: &str) -> anyhow::Result<Vec<u8>> {
    // Opening a pipe would stop every session.
    ensure!(fs::metadata(path)?.is_file(), "it is not a regular file");
    let mut bytes = Vec::new();
    (fs::File::open(path)?.take(MAX_FILE_BYTES)).read_to_end(&mut bytes)?;
    Ok(bytes.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(&bytes).into())
}
