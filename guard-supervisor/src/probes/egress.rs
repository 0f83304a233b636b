//! The programs and maps of egress.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use anyhow::Context;
use aya::{Ebpf, programs::CgroupSockAddr};
use aya_obj::generated::bpf_attach_type;
use guard_common::{EgressGroup, EgressRule};
use guard_host::{sync::lock, sys::bpf};

use super::{Probes, Table, descriptor, program};

const HOOKS: [(&str, bpf_attach_type); 4] = [
    ("on_connect4", bpf_attach_type::BPF_CGROUP_INET4_CONNECT),
    ("on_connect6", bpf_attach_type::BPF_CGROUP_INET6_CONNECT),
    ("on_send4", bpf_attach_type::BPF_CGROUP_UDP4_SENDMSG),
    ("on_send6", bpf_attach_type::BPF_CGROUP_UDP6_SENDMSG),
];

/// The maps of the egress programs. `guard-ebpf` says what each holds.
pub struct EgressMaps {
    pub members: Table<u32, u32>,
    pub groups: Table<u32, EgressGroup>,
    pub rules: Table<[u32; 2], EgressRule>,
    /// The worker reads it.
    pub events: OwnedFd,
}

impl EgressMaps {
    pub(super) fn take(ebpf: &mut Ebpf) -> anyhow::Result<Self> {
        Ok(Self {
            members: Table::take(ebpf, "MEMBERS")?,
            groups: Table::take(ebpf, "EGRESS_GROUPS")?,
            rules: Table::take(ebpf, "EGRESS_RULES")?,
            events: descriptor(ebpf, "EGRESS_EVENTS")?,
        })
    }
}

impl Probes {
    pub fn attach_egress(&self, scope: BorrowedFd<'_>) -> anyhow::Result<()> {
        let mut ebpf = lock(&self.programs);
        for (name, hook) in HOOKS {
            let program: &mut CgroupSockAddr = program(&mut ebpf, name)?;
            let mut attach = || {
                program.load()?;
                anyhow::Ok(bpf::link(program.fd()?.as_fd(), scope, hook)?)
            };
            let link =
                attach().with_context(|| format!("the kernel refused the {name} program"))?;
            lock(&self.lasting_links).insert(name.into(), link.into());
        }
        Ok(())
    }
}
