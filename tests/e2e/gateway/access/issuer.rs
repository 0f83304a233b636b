//! An OAuth authorization server on loopback: its metadata, its keys, and tokens signed by them.

use std::time::UNIX_EPOCH;

use aws_lc_rs::signature::{self, EcdsaKeyPair, KeyPair, RsaKeyPair};
use aws_lc_rs::{rand::SystemRandom, rsa};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde_json::{Value, json};

use crate::harness::Site;

pub const AUDIENCE: &str = "https://mcp.corp.test/mcp";

pub struct Issuer {
    pub url: String,
    pub metadata: Site,
    pub jwks: Site,
}

pub enum Signer {
    Ec(&'static str, EcdsaKeyPair),
    Rsa(&'static str, RsaKeyPair),
}

pub fn now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap().as_secs()
}

pub fn encode(bytes: impl AsRef<[u8]>) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

/// A token up to its last dot.
pub fn unsigned(header: Value, claims: &Value) -> String {
    format!(
        "{}.{}",
        encode(header.to_string()),
        encode(claims.to_string())
    )
}

impl Signer {
    pub fn ec(id: &'static str) -> Self {
        Self::Ec(
            id,
            EcdsaKeyPair::generate(&signature::ECDSA_P256_SHA256_FIXED_SIGNING).unwrap(),
        )
    }

    pub fn rsa(id: &'static str) -> Self {
        Self::Rsa(id, RsaKeyPair::generate(rsa::KeySize::Rsa2048).unwrap())
    }

    pub fn jwk(&self) -> Value {
        match self {
            Self::Ec(id, pair) => {
                let (x, y) = pair.public_key().as_ref()[1..].split_at(32);
                json!({"kid": id, "kty": "EC", "crv": "P-256", "x": encode(x), "y": encode(y)})
            }
            Self::Rsa(id, pair) => {
                let n = encode(
                    pair.public_key()
                        .modulus()
                        .big_endian_without_leading_zero(),
                );
                json!({"kid": id, "kty": "RSA", "use": "sig", "n": n, "e": "AQAB"})
            }
        }
    }

    pub fn sign(&self, claims: &Value) -> String {
        self.sign_as("JWT", claims)
    }

    pub fn sign_as(&self, kind: &str, claims: &Value) -> String {
        let random = SystemRandom::new();
        match self {
            Self::Ec(id, pair) => {
                let text = unsigned(json!({"alg": "ES256", "kid": id, "typ": kind}), claims);
                format!(
                    "{text}.{}",
                    encode(pair.sign(&random, text.as_bytes()).unwrap())
                )
            }
            Self::Rsa(id, pair) => {
                let text = unsigned(json!({"alg": "RS256", "kid": id}), claims);
                let (padding, mut signed) = (&signature::RSA_PKCS1_SHA256, [0; 256]);
                pair.sign(padding, &random, text.as_bytes(), &mut signed)
                    .unwrap();
                format!("{text}.{}", encode(signed))
            }
        }
    }
}

impl Issuer {
    pub fn publishing(signers: &[&Signer]) -> Self {
        let metadata = Site::serving(b"");
        let issuer = Self {
            url: metadata.url(),
            metadata,
            jwks: Site::serving(b""),
        };
        let metadata = json!({"issuer": issuer.url, "jwks_uri": issuer.jwks.url()});
        issuer.metadata.serve(metadata.to_string().as_bytes());
        issuer.publish(signers);
        issuer
    }

    /// Beside them stand a shared secret and a key of an unknown kind, which must not count.
    pub fn publish(&self, signers: &[&Signer]) {
        let odd = [
            json!({"kid": "shared", "kty": "oct", "k": encode("secret")}),
            json!({"kty": "future"}),
        ];
        let keys = Vec::from_iter(odd.into_iter().chain(signers.iter().map(|it| it.jwk())));
        self.jwks
            .serve(json!({"keys": keys}).to_string().as_bytes());
    }

    /// A `gateway` section that trusts this issuer, with these other keys of `oauth`.
    pub fn section(&self, mut oauth: Value) -> Value {
        (oauth["issuer"], oauth["audience"]) = (json!(self.url), json!(AUDIENCE));
        json!({"oauth": oauth})
    }

    /// Sound claims with these changes. A null leaves a claim out.
    pub fn claims(&self, changes: Value) -> Value {
        let mut claims =
            json!({"iss": self.url, "aud": AUDIENCE, "sub": "ada", "exp": now() + 600});
        let fields = claims.as_object_mut().unwrap();
        fields.extend(changes.as_object().unwrap().clone());
        fields.retain(|_, value| !value.is_null());
        claims
    }
}
