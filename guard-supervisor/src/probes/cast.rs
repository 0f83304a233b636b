//! Links the probes to the kernel function `bpf_rdonly_cast`. aya cannot link to such functions.

use aya::Btf;
use aya_obj::{
    btf::BtfKind,
    generated::{BPF_CALL, BPF_JMP, BPF_PSEUDO_KFUNC_CALL},
};
use guard_common::CAST_PLACEHOLDER;

const HELPER_CALL: u32 = 0;

/// A copy of the object in aligned words, and the value for its `FILES_TYPE`. `None` if the kernel
/// lacks the function.
pub fn linked(object: &[u8], btf: &Btf) -> Option<(Vec<u64>, u32)> {
    let id = |name, kind| btf.id_by_type_name_kind(name, kind).ok();
    let function = id("bpf_rdonly_cast", BtfKind::Func)?;
    let mut words = words(object);
    for word in words.iter_mut().filter(|word| is_placeholder(**word)) {
        *word = call(BPF_PSEUDO_KFUNC_CALL, function);
    }
    Some((words, id("files_struct", BtfKind::Struct)?))
}

/// The same for probes that do without it. The verifier drops the call as dead code.
pub fn unlinked(object: &[u8]) -> (Vec<u64>, u32) {
    (words(object), 0)
}

fn words(object: &[u8]) -> Vec<u64> {
    let mut words = vec![0; object.len().div_ceil(size_of::<u64>())];
    let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut words);
    (bytes.iter_mut().zip(object)).for_each(|(copy, byte)| *copy = *byte);
    words
}

fn is_placeholder(word: u64) -> bool {
    word == call(HELPER_CALL, CAST_PLACEHOLDER)
}

/// The instruction, on a little-endian CPU. Its source register holds the kind of call.
fn call(kind: u32, id: u32) -> u64 {
    u64::from(id) << 32 | u64::from(kind << 12 | BPF_JMP | BPF_CALL)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_else_in_the_object_looks_like_the_call() {
        let words = words(crate::cpu::PROBES);
        assert_eq!(words.iter().filter(|it| is_placeholder(**it)).count(), 1);
    }
}
