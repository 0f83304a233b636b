//! The records of connections whose server and caller the supervisor has yet to name.
//!
//! That can take seconds, and the ring is everyone's.

use std::collections::HashMap;

use guard_common::TapHeader;

const MAX_BYTES_EACH: usize = 1 << 20;
const MAX_BYTES: usize = 16 << 20;

#[derive(Default)]
struct Records {
    all: Vec<(TapHeader, Vec<u8>)>,
    bytes: usize,
    has_overflowed: bool,
}

/// The records that wait for their stream to be named, by stream.
#[derive(Default)]
pub struct Early {
    streams: HashMap<u64, Records>,
    bytes: usize,
}

impl Early {
    pub fn expect(&mut self, stream: u64) {
        self.streams.entry(stream).or_default();
    }

    pub fn expects(&self, stream: u64) -> bool {
        self.streams.contains_key(&stream)
    }

    /// False if the record is the first of its stream not to fit. Later ones are dropped, which
    /// shows as a gap in the offsets.
    pub fn keep(&mut self, header: TapHeader, bytes: &[u8]) -> bool {
        let Some(records) = self.streams.get_mut(&header.stream) else {
            return false;
        };
        let size = size_of::<(TapHeader, Vec<u8>)>() + bytes.len();
        if records.bytes + size > MAX_BYTES_EACH || self.bytes + size > MAX_BYTES {
            return std::mem::replace(&mut records.has_overflowed, true);
        }
        records.all.push((header, bytes.into()));
        records.bytes += size;
        self.bytes += size;
        true
    }

    pub fn take(&mut self, stream: u64) -> Vec<(TapHeader, Vec<u8>)> {
        let records = self.streams.remove(&stream).unwrap_or_default();
        self.bytes -= records.bytes;
        records.all
    }
}
