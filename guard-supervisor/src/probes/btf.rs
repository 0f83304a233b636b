//! Finds the offsets of struct members in the kernel's BTF. aya parses it but hides the members.

use anyhow::{Context, ensure};
use guard_common::{Field, Layout, cpu};

const MAGIC: u32 = 0xEB9F;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
/// Typedef, volatile, const, restrict and type tag.
const ALIASES: [u32; 5] = [8, 9, 10, 11, 18];
const MAX_DEPTH: usize = 16;
/// How many unnamed members one search enters. A limit on depth would let a cycle multiply them.
const MAX_UNNAMED: usize = 1024;

struct Type<'a> {
    name: u32,
    kind: u32,
    has_bitfields: bool,
    /// For an alias, the type that it stands for.
    target: u32,
    /// The members of a struct or union, twelve bytes each.
    data: &'a [u8],
}

/// The kernel's description of its own types.
pub struct Btf<'a> {
    types: Vec<Type<'a>>,
    /// Indices into `types`. Few types are named structs, and each field is looked for among them.
    structs: Vec<usize>,
    strings: &'a [u8],
}

fn word(bytes: &[u8], index: usize) -> Option<u32> {
    bytes
        .get(4 * index..)?
        .first_chunk()
        .map(|word| u32::from_ne_bytes(*word))
}

impl<'a> Btf<'a> {
    pub fn parse(bytes: &'a [u8]) -> anyhow::Result<Self> {
        ensure!(
            word(bytes, 0).is_some_and(|word| word & 0xFFFF == MAGIC),
            "it is not BTF"
        );
        let section = |index| {
            let body = bytes.get(word(bytes, 1)? as usize..)?;
            body.get(word(bytes, index)? as usize..)?
                .get(..word(bytes, index + 1)? as usize)
        };
        let (mut rest, strings) = section(2).zip(section(4)).context("it is cut short")?;
        let (mut types, mut structs) = (Vec::new(), Vec::new());
        while !rest.is_empty() {
            let (parsed, after) = split_type(rest).context("it has a type of an unknown kind")?;
            if parsed.kind == STRUCT && parsed.name != 0 {
                structs.push(types.len());
            }
            types.push(parsed);
            rest = after;
        }
        Ok(Self {
            types,
            structs,
            strings,
        })
    }

    pub fn layout(&self) -> anyhow::Result<Layout> {
        let mut layout = [0; Field::ALL.len()];
        for (offset, field) in layout.iter_mut().zip(Field::ALL) {
            let path = field.path();
            *offset = self
                .offset(path)
                .or(field.is_optional().then_some(0))
                .with_context(|| format!("it has no member {path}"))?;
        }
        for &(path, assumed) in cpu::ASSUMED_OFFSETS {
            let is_there = self.offset(path) == Some(assumed as u32);
            ensure!(is_there, "{path} is not where the probes read it");
        }
        Ok(layout)
    }

    /// The byte offset of `struct.member.member`.
    fn offset(&self, path: &str) -> Option<u32> {
        let (name, members) = path.split_once('.')?;
        let mut candidates = self
            .structs
            .iter()
            .filter_map(|index| self.types.get(*index))
            .filter(|found| self.is_named(found.name, name));
        candidates.find_map(|start| {
            let (_, offset) =
                members
                    .split('.')
                    .try_fold((Some(start), 0_u32), |(parent, base), member| {
                        let mut budget = MAX_UNNAMED;
                        let (id, offset) = self.member(parent?, member, &mut budget)?;
                        Some((self.resolve(id), base.checked_add(offset)?))
                    })?;
            Some(offset)
        })
    }

    /// A member's type and offset, looking inside members that have no name.
    fn member(&self, parent: &Type<'_>, name: &str, budget: &mut usize) -> Option<(u32, u32)> {
        let members = matches!(parent.kind, STRUCT | UNION).then_some(parent.data)?;
        members.chunks_exact(12).find_map(|member| {
            let (member_name, id, bits) = (word(member, 0)?, word(member, 1)?, word(member, 2)?);
            let offset = (if parent.has_bitfields {
                bits & 0xFF_FFFF
            } else {
                bits
            }) / 8;
            if member_name != 0 {
                return self.is_named(member_name, name).then_some((id, offset));
            }
            *budget = budget.checked_sub(1)?;
            let (id, inner) = self.member(self.resolve(id)?, name, budget)?;
            Some((id, offset.checked_add(inner)?))
        })
    }

    fn resolve(&self, id: u32) -> Option<&Type<'a>> {
        let by_id = |id: u32| self.types.get((id as usize).checked_sub(1)?);
        std::iter::successors(by_id(id), |alias| by_id(alias.target))
            .take(MAX_DEPTH)
            .find(|found| !ALIASES.contains(&found.kind))
    }

    fn is_named(&self, offset: u32, name: &str) -> bool {
        let rest = self
            .strings
            .get(offset as usize..)
            .and_then(|text| text.strip_prefix(name.as_bytes()));
        rest.is_some_and(|rest| rest.first() == Some(&0))
    }
}

fn split_type(bytes: &[u8]) -> Option<(Type<'_>, &[u8])> {
    let (name, info, target) = (word(bytes, 0)?, word(bytes, 1)?, word(bytes, 2)?);
    let (kind, count) = (info >> 24 & 0x7F, (info & 0xFF_FFFF) as usize);
    // What follows each kind: Documentation/bpf/btf.rst.
    let len = match kind {
        2 | 7..=12 | 16 | 18 => 0,
        1 | 14 | 17 => 4,
        3 => 12,
        6 | 13 => 8 * count,
        STRUCT | UNION | 15 | 19 => 12 * count,
        _ => return None,
    };
    let (data, rest) = bytes.get(12..)?.split_at_checked(len)?;
    Some((
        Type {
            name,
            kind,
            has_bitfields: info >> 31 != 0,
            target,
            data,
        },
        rest,
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `struct outer { int first; union { const struct inner { int first, x; } in; }; }`
    fn sample() -> Vec<u8> {
        let strings = b"\0outer\0inner\0first\0x\0in\0";
        let [outer, inner, first, x, within] = [1, 7, 13, 19, 21];
        let types: &[&[u32]] = &[
            &[0, 1 << 24, 4, 32],
            &[inner, STRUCT << 24 | 2, 8, first, 1, 0, x, 1, 32],
            &[0, 10 << 24, 2],
            &[0, UNION << 24 | 1, 8, within, 3, 0],
            &[
                outer,
                1 << 31 | STRUCT << 24 | 2,
                16,
                first,
                1,
                3 << 24,
                0,
                4,
                64,
            ],
        ];
        file(&types.concat(), strings)
    }

    fn file(types: &[u32], strings: &[u8]) -> Vec<u8> {
        let len = 4 * types.len() as u32;
        let header = [MAGIC | 1 << 16, 24, 0, len, len, strings.len() as u32];
        [
            bytemuck::cast_slice(&header),
            bytemuck::cast_slice(types),
            strings,
        ]
        .concat()
    }

    #[test]
    fn a_member_is_found_through_unnamed_members_and_qualifiers() {
        let bytes = sample();
        let btf = Btf::parse(&bytes).unwrap();
        let offsets =
            ["outer.first", "outer.in.x", "outer.x", "out.first"].map(|path| btf.offset(path));
        assert_eq!(offsets, [Some(0), Some(12), None, None]);
    }

    #[test]
    fn a_struct_that_contains_itself_ends_the_search() {
        let types = [vec![1, STRUCT << 24 | 8, 4], [0, 1, 0].repeat(8)].concat();
        let bytes = file(&types, b"\0outer\0");
        assert_eq!(Btf::parse(&bytes).unwrap().offset("outer.x"), None);
    }

    #[test]
    fn a_missing_member_is_named() {
        let error = Btf::parse(&sample()).unwrap().layout().unwrap_err();
        assert_eq!(error.to_string(), "it has no member task_struct.comm");
    }

    #[test]
    fn a_file_cut_anywhere_is_refused() {
        let bytes = sample();
        assert!((0..bytes.len()).all(|len| Btf::parse(&bytes[..len]).is_err()));
    }
}
