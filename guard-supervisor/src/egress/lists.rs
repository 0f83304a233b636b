//! The kernel's lists of rules. Groups share them, and none is changed, so a reload is one write.

use std::{collections::HashSet, io, net::IpAddr};

use guard_common::{Effect, EgressRule};
use guard_engine::{Confinement, Destination, EgressAction};

use crate::probes::EgressMaps;

struct List {
    id: u32,
    rules: Vec<EgressRule>,
    was_unused: bool,
}

/// The lists of rules that the kernel has, by id.
#[derive(Default)]
pub struct Lists {
    all: Vec<List>,
    last_id: u32,
}

impl Lists {
    pub fn id_of(
        &mut self,
        maps: &EgressMaps,
        confinement: &Confinement,
        name_servers: &[IpAddr],
    ) -> io::Result<u32> {
        let rules = Vec::from_iter(confinement.egress_rules(name_servers).iter().map(encode));
        if let Some(known) = self.all.iter_mut().find(|it| it.rules == rules) {
            known.was_unused = false;
            return Ok(known.id);
        }
        self.last_id += 1;
        let list = List {
            id: self.last_id,
            rules,
            was_unused: false,
        };
        (list.keys().zip(&list.rules))
            .try_for_each(|(key, rule)| maps.rules.set(key, *rule))
            .inspect_err(|_| list.delete(maps))?;
        self.all.push(list);
        Ok(self.last_id)
    }

    /// A list outlasts its last group by one call, since a program may be in the middle of it.
    /// True if one is waiting for that call.
    pub fn retire_all_but(&mut self, maps: &EgressMaps, in_use: &HashSet<u32>) -> bool {
        self.all.retain_mut(|list| {
            let is_unused = !in_use.contains(&list.id);
            let has_ended = std::mem::replace(&mut list.was_unused, is_unused) && is_unused;
            if has_ended {
                list.delete(maps);
            }
            !has_ended
        });
        self.all.iter().any(|list| list.was_unused)
    }
}

impl List {
    fn keys(&self) -> impl Iterator<Item = [u32; 2]> {
        (0..self.rules.len() as u32).map(|index| [self.id, index])
    }

    fn delete(&self, maps: &EgressMaps) {
        self.keys().for_each(|key| maps.rules.remove(key));
    }
}

fn encode((Destination { network, ports }, treatment): &(Destination, EgressAction)) -> EgressRule {
    let words = |address| {
        bytemuck::cast(match address {
            IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
            IpAddr::V6(address) => address.octets(),
        })
    };
    EgressRule {
        network: words(network.network()),
        mask: words(network.netmask()),
        first_port: *ports.start(),
        last_port: *ports.end(),
        is_v4: network.addr().is_ipv4().into(),
        effect: match treatment {
            EgressAction::Allow => Effect::ALLOW,
            EgressAction::Note => Effect::NOTE,
            EgressAction::Refuse => Effect::REFUSE,
        },
    }
}
