//! The programs and maps of egress.

use std::os::fd::{BorrowedFd, OwnedFd};

use anyhow::Context;
use aya::{
    Ebpf,
    programs::{CgroupAttachMode, CgroupSockAddr},
};
use guard_common::{EgressRule, Ward};

use super::{Probes, descriptor, program, sockets::Table};
use crate::runtime::lock;

/// `guard-ebpf` says what each holds.
pub struct EgressMaps {
    pub members: Table<u32, u32>,
    pub wards: Table<u32, Ward>,
    pub rules: Table<[u32; 2], EgressRule>,
    /// The worker reads it.
    pub deeds: OwnedFd,
}

impl EgressMaps {
    pub(super) fn take(ebpf: &mut Ebpf) -> anyhow::Result<Self> {
        Ok(Self {
            members: Table::take(ebpf, "MEMBERS")?,
            wards: Table::take(ebpf, "WARDS")?,
            rules: Table::take(ebpf, "EGRESS_RULES")?,
            deeds: descriptor(ebpf, "DEEDS")?,
        })
    }
}

impl Probes {
    /// The links last as long as this process.
    pub fn attach_egress(&self, scope: BorrowedFd<'_>) -> anyhow::Result<()> {
        let mut ebpf = lock(&self.programs);
        for name in ["on_connect4", "on_connect6", "on_send4", "on_send6"] {
            let hook: &mut CgroupSockAddr = program(&mut ebpf, name)?;
            // This mode is no flag at all, as a link requires. Links always share their hook.
            hook.load()
                .and_then(|()| hook.attach(scope, CgroupAttachMode::Single))
                .with_context(|| format!("the kernel refused the {name} program"))?;
        }
        Ok(())
    }
}
