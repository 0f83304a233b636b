//! Makes a host's root, and the certificate under it that the relay shows.

use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, CidrSubnet, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, GeneralSubtree, IsCa, Issuer, KeyPair, KeyUsagePurpose,
    NameConstraints,
};
use serde::{Deserialize, Serialize};

use crate::key_file;

pub const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// The agent cannot write in the system's store, so a root should outlast the machine.
pub const ROOT_LIFETIME: Duration = DAY.saturating_mul(20 * 365);
pub const HOST_LIFETIME: Duration = DAY.saturating_mul(90);
/// How long before it is made a certificate is valid, in case the clock is set back.
pub const BACKDATING: Duration = DAY;
/// RFC 5280's limit for a common name.
const MAX_NAME_CHARS: usize = 64;

/// One host's two private keys, in PKCS #8 DER.
#[derive(Serialize, Deserialize)]
pub struct Keys {
    #[serde(with = "hex")]
    root: Vec<u8>,
    #[serde(with = "hex")]
    pub host: Vec<u8>,
}

/// Signs for one host. `id` tells its root from any other that the host has had.
pub struct Signer<'a> {
    pub host: &'a str,
    pub id: &'a str,
    pub keys: &'a Keys,
}

impl Keys {
    pub fn generate() -> anyhow::Result<Self> {
        Ok(Self {
            root: KeyPair::generate()?.serialize_der(),
            host: KeyPair::generate()?.serialize_der(),
        })
    }
}

impl Signer<'_> {
    /// In PEM. Every root with one id has the same name and key, so each verifies what any signed.
    pub fn root(&self, now: SystemTime) -> anyhow::Result<String> {
        let key = KeyPair::try_from(&self.keys.root[..])?;
        Ok(self.root_params(now)?.self_signed(&key)?.pem())
    }

    /// In DER.
    pub fn host_certificate(&self, now: SystemTime) -> anyhow::Result<Vec<u8>> {
        let root_key = KeyPair::try_from(&self.keys.root[..])?;
        let issuer = Issuer::new(self.root_params(now)?, root_key);
        let mut params = server_params(now, HOST_LIFETIME)?;
        params.subject_alt_names = vec![rcgen::SanType::DnsName(self.host.try_into()?)];
        if self.host.len() <= MAX_NAME_CHARS {
            (params.distinguished_name).push(DnType::CommonName, self.host);
        }
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        // Python's strict verification, its default since 3.13, requires it.
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::try_from(&self.keys.host[..])?;
        Ok(params.signed_by(&key, &issuer)?.der().to_vec())
    }

    fn root_params(&self, now: SystemTime) -> anyhow::Result<CertificateParams> {
        let mut params = server_params(now, ROOT_LIFETIME)?;
        let title = format!("guard-agent root for {}", self.host);
        let name = &mut params.distinguished_name;
        name.push(DnType::OrganizationalUnitName, self.id);
        name.push(
            DnType::CommonName,
            String::from_iter(title.chars().take(MAX_NAME_CHARS)),
        );
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        // A permitted name includes its subdomains, and says nothing of addresses.
        params.name_constraints = Some(NameConstraints {
            permitted_subtrees: vec![GeneralSubtree::DnsName(self.host.into())],
            excluded_subtrees: vec![
                GeneralSubtree::DnsName(format!(".{}", self.host)),
                GeneralSubtree::IpAddress(CidrSubnet::V4([0; 4], [0; 4])),
                GeneralSubtree::IpAddress(CidrSubnet::V6([0; 16], [0; 16])),
            ],
        });
        Ok(params)
    }
}

/// For TLS servers only, so that a root cannot vouch for mail, code or a client.
fn server_params(now: SystemTime, lifetime: Duration) -> anyhow::Result<CertificateParams> {
    let now = rcgen::date_time_ymd(1970, 1, 1) + now.duration_since(SystemTime::UNIX_EPOCH)?;
    let mut params = CertificateParams::default();
    (params.not_before, params.not_after) = (now - BACKDATING, now + lifetime);
    params.serial_number = Some(key_file::random::<16>()?.to_vec().into());
    params.distinguished_name = DistinguishedName::new();
    (params.distinguished_name).push(DnType::OrganizationName, "guard-agent");
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    Ok(params)
}
