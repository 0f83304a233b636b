//! Reports the paths that the kernel refuses a server whose files are confined.

use core::mem::offset_of;

use aya_ebpf::{btf_maps::PerCpuArray, macros::btf_map};
use guard_common::{EgressEventKind, FileEvent, NAME_BYTES, PATH_BYTES, syscalls};

use crate::{
    egress,
    kernel::{User, repeat},
    paths::{Place, copy_user_text},
};

/// Folders and mounts between a working folder and the root.
const MAX_DEPTH: u64 = 64;
const MAX_OFFSET: usize = 2 * PATH_BYTES - NAME_BYTES;

/// The loop keeps its state here, where the verifier does not follow it from step to step.
#[repr(C)]
struct Scratch {
    record: FileEvent,
    used: u32,
    place: Place,
}

#[btf_map]
static FILE_SCRATCH: PerCpuArray<Scratch, 1> = PerCpuArray::new();

/// For a syscall that has failed with `EACCES`. Exported, so that the verifier checks it once.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn report_file(
    number: u64,
    first: u64,
    second: u64,
    third: u64,
    fourth: u64,
) -> u32 {
    report(number, [first, second, third, fourth])
        .is_some()
        .into()
}

#[inline(always)]
fn report(number: u64, arguments: [u64; 4]) -> Option<()> {
    let group = egress::admit_file_report()?;
    let path = syscalls::path_argument(number, arguments, &User)?;
    // SAFETY: the slot is this CPU's, and the kernel never runs this program twice at once there.
    let scratch = unsafe { &mut *FILE_SCRATCH.get_ptr_mut(0)? };
    let record = &mut scratch.record;
    (record.event.group, record.event.kind) = (group, EgressEventKind::FILE);
    (record.event.was_refused, record.action) = (1, path.action);
    scratch.used = copy_user_text::<PATH_BYTES>(path.address, record.text.first_chunk_mut()?)?;
    record.is_rooted = (record.text[0] == b'/').into();
    if record.is_rooted == 0 {
        scratch.place = Place::of_folder(path.folder);
        repeat(MAX_DEPTH, |_| climb(scratch).is_some());
    }
    let len = offset_of!(FileEvent, text) + core::hint::black_box(scratch.used) as usize;
    egress::send_file_report(bytemuck::bytes_of(&scratch.record).get(..len)?);
    Some(())
}

/// Adds one name. `None` at the root, or if there is no more room.
#[inline(always)]
fn climb(scratch: &mut Scratch) -> Option<()> {
    if scratch.place.is_root() {
        scratch.record.is_rooted = 1;
        return None;
    }
    if let Some(covered) = scratch.place.mount_point() {
        scratch.place = covered;
        return Some(());
    }
    let used = core::hint::black_box(scratch.used as usize);
    if used > MAX_OFFSET {
        return None;
    }
    let room = scratch.record.text.get_mut(used..)?.first_chunk_mut()?;
    scratch.used += scratch.place.copy_name(room)?;
    scratch.place = scratch.place.parent();
    Some(())
}
