//! The image under real Docker and Kubernetes, with `--host`. Only `cargo xtask test-cluster` runs this.

mod docker;
mod images;
mod kubernetes;
mod node;
