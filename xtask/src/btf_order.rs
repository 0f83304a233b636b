//! Sorts the forward declarations in an object's BTF, so that every build gives the same bytes.
//!
//! LLVM writes them and their names last, in the order of their addresses in its own heap. That
//! changes from run to run.

use std::collections::HashMap;
use std::ffi::CStr;

use anyhow::{Context, Result, ensure};
use object::{File, Object, ObjectSection};

type Word = [u8; 4];

const FORWARD: u32 = 7;
/// Pointer, typedef, volatile, const, restrict and type tag. Only these lead to a forward declaration.
const REFERENCES: [u32; 6] = [2, 8, 9, 10, 11, 18];

/// One type's record. What follows its first three words is not read.
struct Type<'a> {
    name: &'a mut Word,
    info: &'a mut Word,
    target: &'a mut Word,
}

impl Type<'_> {
    fn kind(&self) -> u32 {
        u32::from_le_bytes(*self.info) >> 24 & 0x7F
    }
}

pub fn sort_forward_declarations(object: &mut [u8]) -> Result<()> {
    let file = File::parse(&*object)?;
    let section = file.section_by_name(".BTF").and_then(|it| it.file_range());
    let (start, len) = section.context("the object has no BTF")?;
    let btf = object.get_mut(start as usize..(start + len) as usize);
    let (types, strings) = btf.and_then(split).context("its BTF is malformed")?;
    sort(types, strings)
}

/// The types and the strings.
fn split(btf: &mut [u8]) -> Option<(&mut [Word], &mut [u8])> {
    let field = |index: usize| Some(u32::from_le_bytes(*btf.as_chunks().0.get(index)?) as usize);
    let (header_len, types_at, strings_at) = (field(1)?, field(2)?, field(4)?);
    let strings_len = field(5)?;
    let (types, strings) = (btf.get_mut(header_len..)?).split_at_mut_checked(strings_at)?;
    let types = types.get_mut(types_at..)?.as_chunks_mut().0;
    Some((types, strings.get_mut(..strings_len)?))
}

fn records(mut words: &mut [Word]) -> Option<Vec<Type<'_>>> {
    let mut types = Vec::new();
    while let [name, info, target, rest @ ..] = words {
        let count = (u32::from_le_bytes(*info) & 0xFF_FFFF) as usize;
        let record = Type { name, info, target };
        let more = match record.kind() {
            // References, forward declaration, function and float.
            2 | 7..=12 | 16 | 18 => 0,
            // Integer, variable and declaration tag.
            1 | 14 | 17 => 1,
            // Array.
            3 => 3,
            // Enum and function prototype.
            6 | 13 => 2 * count,
            // Struct, union, data section and 64-bit enum.
            4 | 5 | 15 | 19 => 3 * count,
            _ => return None,
        };
        words = rest.get_mut(more..)?;
        types.push(record);
    }
    Some(types)
}

/// Puts them in the order of their first use.
fn sort(words: &mut [Word], strings: &mut [u8]) -> Result<()> {
    let mut types = records(words).context("a type is cut short or of an unknown kind")?;
    let first = (types.iter().rposition(|it| it.kind() != FORWARD)).map_or(0, |last| last + 1);
    let (others, forwards) = types.split_at_mut(first);
    // For each new place, the old one.
    let mut order = Vec::new();
    for user in (others.iter_mut()).filter(|it| REFERENCES.contains(&it.kind())) {
        // Ids start at 1.
        if let Some(old) = (u32::from_le_bytes(*user.target) as usize).checked_sub(first + 1) {
            let known = order.iter().position(|&seen| seen == old);
            *user.target = ((first + 1 + known.unwrap_or(order.len())) as u32).to_le_bytes();
            order.extend(known.is_none().then_some(old));
        }
    }
    ensure!(order.len() == forwards.len(), "a declaration is unused");

    let mut declarations = Vec::new();
    for forward in order.iter().filter_map(|&old| forwards.get(old)) {
        let at = u32::from_le_bytes(*forward.name) as usize;
        let name = CStr::from_bytes_until_nul(strings.get(at..).unwrap_or_default())?;
        declarations.push((at, name.to_bytes_with_nul().to_vec(), *forward.info));
    }
    // A name that was in the table already stays where it is.
    let mut own_start = strings.len();
    while let Some((at, ..)) =
        (declarations.iter()).find(|(at, name, _)| at + name.len() == own_start)
    {
        own_start = *at;
    }
    let mut own_names = Vec::new();
    let mut moved = HashMap::new();
    for (forward, (at, name, info)) in forwards.iter_mut().zip(declarations) {
        let at = match at < own_start {
            true => at,
            false => *moved.entry(at).or_insert_with(|| {
                own_names.extend(&name);
                own_start + own_names.len() - name.len()
            }),
        };
        (*forward.name, *forward.info) = ((at as u32).to_le_bytes(), info);
    }
    strings
        .split_at_mut(own_start)
        .1
        .copy_from_slice(&own_names);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const POINTER: u32 = 2 << 24;
    const STRUCT_OF_ONE: u32 = 4 << 24 | 1;
    const DECLARED: u32 = FORWARD << 24;
    const DECLARED_UNION: u32 = DECLARED | 1 << 31;

    /// A struct with the member `next`, four pointers, and what they point to.
    fn table(targets: [u32; 4], forwards: [(u32, u32); 3], names: &str) -> (Vec<Word>, Vec<u8>) {
        let pointers = targets.into_iter().flat_map(|target| [0, POINTER, target]);
        let forwards = forwards
            .into_iter()
            .flat_map(|(name, info)| [name, info, 0]);
        let words = [0, STRUCT_OF_ONE, 8, 1, 2, 0].into_iter().chain(pointers);
        let words = words.chain(forwards).map(u32::to_le_bytes);
        (words.collect(), format!("\0next\0.maps\0{names}").into())
    }

    #[test]
    fn any_order_gives_that_of_first_use() {
        let forwards = [(12, DECLARED), (1, DECLARED), (17, DECLARED_UNION)];
        let sorted = table([6, 7, 6, 8], forwards, "task\0socket\0");
        let forwards = [(12, DECLARED_UNION), (19, DECLARED), (1, DECLARED)];
        let shuffled = table([7, 8, 7, 6], forwards, "socket\0task\0");
        for (mut words, mut strings) in [sorted.clone(), shuffled] {
            sort(&mut words, &mut strings).unwrap();
            assert_eq!((words, strings), sorted);
        }
    }
}
