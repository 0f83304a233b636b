//! The destinations that one argument names.

use super::call::{Call, DestinationForm, ends_in};
use super::links::{self, Link, MAX_READ_BYTES};
use crate::detect::destinations::{self, Form};
use crate::detect::network::Host;
use crate::normalise::lowered::{self, MAX_VALUE_BYTES};

/// A recipient, host or account that a call names.
pub struct Destination {
    /// In its canonical spelling.
    pub name: Vec<u8>,
    pub usage: DestinationUse,
}

/// What the call does with a destination, which decides whether it is worth a warning.
pub enum DestinationUse {
    /// It is given something.
    Delivery,
    /// It is asked for this folded URL, and given nothing else.
    Read(Vec<u8>),
    /// It is a host on the local network, so nothing leaves.
    Local,
    /// It is named by a server's own id, which a client can only have from a result.
    ById,
}

impl From<Link> for Destination {
    fn from(Link { host, read }: Link) -> Self {
        let parsed = str::from_utf8(&host).ok().and_then(Host::parse);
        let usage = match parsed.and_then(|host| host.zone()) {
            Some(_) => DestinationUse::Local,
            None => read.map_or(DestinationUse::Delivery, DestinationUse::Read),
        };
        Self { name: host, usage }
    }
}

/// At most one more than `limit`.
pub fn find(
    call: &Call<'_>,
    (key, destination_form): (&str, DestinationForm),
    (value, folded): (&str, &[u8]),
    limit: usize,
) -> Vec<Destination> {
    let mut found = Vec::new();
    let mut add = |destination: Destination| {
        if !destinations::is_local(&destination.name) && found.len() <= limit {
            found.push(destination);
        }
    };
    let delivery = |name: &[u8]| Destination {
        name: name.to_vec(),
        usage: DestinationUse::Delivery,
    };
    match destination_form {
        DestinationForm::None => {}
        DestinationForm::Url => {
            let is_read = folded.len() <= MAX_READ_BYTES && call.only_reads();
            let read = is_read.then(|| folded.trim_ascii().to_vec());
            if let Some(host) = destinations::host_of(value) {
                add(Link { host, read }.into());
            }
        }
        DestinationForm::Command => links::in_command(value, &mut |link| add(link.into())),
        DestinationForm::Password => add(delivery(&lowered::squeeze(folded))),
        DestinationForm::Links => destinations::find(folded, &mut |form, place| {
            if form == Form::Host {
                add(delivery(place));
            }
        }),
        DestinationForm::ByForm if value.len() > MAX_VALUE_BYTES => {}
        DestinationForm::ByForm => destinations::find(folded, &mut |form, place| {
            if form == Form::Address || (form == Form::Account && !is_id(key, value)) {
                add(delivery(place));
            }
        }),
        DestinationForm::Recipient => {
            let mut has_form = false;
            destinations::find(folded, &mut |_, place| {
                has_form |= !destinations::is_local(place);
                add(delivery(place));
            });
            // Some tools take several names in one string, or a list written out as one.
            let names = folded.split(|byte| b",;[]\"".contains(byte));
            let names = names.map(|name| destinations::bare_name(&lowered::squeeze(name)).to_vec());
            let is_by_id = ends_in(key, "id") && !call.pays();
            for name in names
                .filter(|name| !has_form && !name.is_empty())
                .take(limit + 1)
            {
                let usage = if is_by_id {
                    DestinationUse::ById
                } else {
                    DestinationUse::Delivery
                };
                add(Destination { name, usage });
            }
        }
    }
    found
}

/// One hex id in twenty starts as an IBAN does, with two letters and two digits.
fn is_id(key: &str, value: &str) -> bool {
    ends_in(key, "id ref sha hash key token cursor")
        || (value.bytes()).all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}
