//! Who gets into the gateway: credentials, TLS, web pages and limits.

mod issuer;
mod keys;
mod limits;
mod oauth;
mod rig;
mod settings;
mod tls;
