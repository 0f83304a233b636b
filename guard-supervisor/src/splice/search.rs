//! Searches a seized process's memory for a word.

use std::{
    fs::File,
    io::{BufRead, BufReader},
    ops::Range,
    os::unix::fs::FileExt,
};

use guard_common::{Flow, Syscall};
use memchr::memmem;

use super::{Result, Seized};

const CHUNK_BYTES: u64 = 1 << 20;
/// More than this is not searched: what is read, and what is only looked up in the page map.
const MAX_READ_BYTES: u64 = 512 << 20;
const MAX_MAPPED_BYTES: u64 = 64 << 30;
/// A page map entry has one of its two top bits set if the page is in memory or in swap.
const IN_USE: u64 = 3 << 62;

/// The part of a process's memory to search.
#[derive(Clone, Copy)]
pub enum Within<'a> {
    All,
    /// Without what this read has just brought.
    AllBut(&'a Syscall),
    /// Its program and libraries, to which its input adds nothing.
    ReadOnlyFiles,
}

struct Mapping {
    addresses: Range<u64>,
    is_anonymous: bool,
    is_writable: bool,
}

impl Seized {
    /// False only if that part of its memory lacks an ASCII `word` both in UTF-8 and in UTF-16.
    pub fn may_contain(&self, word: &str, within: Within<'_>) -> Result<bool> {
        let wide = Vec::from_iter(word.bytes().flat_map(|byte| [byte, 0]));
        let finders = [word.as_bytes(), &wide].map(memmem::Finder::new);
        let memory = self.memory();
        let (mut mappings, mut skipped) = (self.mappings()?, Vec::new());
        match within {
            Within::All => {}
            Within::AllBut(read) => skipped = memory.buffers(read, Flow::READ),
            Within::ReadOnlyFiles => mappings.retain(|it| !it.is_anonymous && !it.is_writable),
        }
        let page_map = File::open(format!("/proc/{}/pagemap", memory.0))?;
        let mut buffer = vec![0; CHUNK_BYTES as usize + wide.len()];
        let (mut mapped_bytes, mut read_bytes) = (0, 0);
        for mapping in mappings {
            for start in mapping.addresses.clone().step_by(CHUNK_BYTES as usize) {
                // Chunks overlap by the length of the word.
                let len = (mapping.addresses.end - start).min(buffer.len() as u64);
                mapped_bytes += len;
                if mapped_bytes > MAX_MAPPED_BYTES || read_bytes > MAX_READ_BYTES {
                    return Ok(true);
                }
                let used = match mapping.is_anonymous {
                    true => part_in_use(&page_map, start..start + len)?,
                    false => start..start + len,
                };
                read_bytes += used.end - used.start;
                let room = buffer.get_mut(..(used.end - used.start) as usize);
                let room = room.unwrap_or_default();
                // The kernel's own pages, and those past the end of a file, cannot be read.
                let filled = memory.read_some(used.start, room).unwrap_or(0);
                let bytes = room.get_mut(..filled).unwrap_or_default();
                for &(address, len) in &skipped {
                    let address = guard_common::cpu::untagged(address);
                    let offset = |it: u64| (it.saturating_sub(used.start) as usize).min(filled);
                    let overlap = offset(address)..offset(address.saturating_add(len as u64));
                    bytes.get_mut(overlap).unwrap_or_default().fill(0);
                }
                if finders.iter().any(|finder| finder.find(bytes).is_some()) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// The readable ones. The heaps come first, since that is where an interpreter keeps its code.
    fn mappings(&self) -> Result<Vec<Mapping>> {
        let list = BufReader::new(File::open(format!("/proc/{}/maps", self.memory().0))?);
        let mut mappings = Vec::new();
        for line in list.split(b'\n') {
            mappings.extend(Mapping::readable(&String::from_utf8_lossy(&line?)));
        }
        mappings.sort_by_key(|mapping| !mapping.is_anonymous);
        Ok(mappings)
    }
}

impl Mapping {
    fn readable(line: &str) -> Option<Self> {
        let mut fields = line.split(' ');
        let (start, end) = fields.next()?.split_once('-')?;
        let access = fields.next().filter(|access| access.starts_with('r'))?;
        let address = |text| u64::from_str_radix(text, 16).ok();
        Some(Self {
            addresses: address(start)?..address(end)?,
            is_anonymous: fields.nth(2)? == "0",
            is_writable: access.contains('w'),
        })
    }
}

/// From the first page that has been touched to the last. Runtimes reserve far more than they use.
fn part_in_use(page_map: &File, addresses: Range<u64>) -> Result<Range<u64>> {
    let page_bytes = procfs::page_size();
    let mut entries = vec![0_u64; (addresses.end - addresses.start).div_ceil(page_bytes) as usize];
    let offset = addresses.start / page_bytes * size_of::<u64>() as u64;
    page_map.read_at(bytemuck::cast_slice_mut(&mut entries), offset)?;
    let is_used = |entry: &u64| entry & IN_USE != 0;
    let first = entries.iter().position(is_used).unwrap_or(0);
    let end = entries.iter().rposition(is_used).map_or(0, |last| last + 1);
    let address = |page: usize| (addresses.start + page as u64 * page_bytes).min(addresses.end);
    Ok(address(first)..address(end))
}
