//! The reader of the kernel's types. The input is read as BTF, shapes a sound file whose offsets
//! are known, and then damages that file.

#[path = "../../../guard-supervisor/src/probes/btf.rs"]
mod reader;

use std::collections::BTreeMap;

use guard_common::{Field, Layout};

use crate::input::edited;
use reader::Btf;

const STRUCT: u32 = 4;
const UNION: u32 = 5;

/// Typedef, volatile, const, restrict and type tag.
const ALIASES: [u32; 5] = [8, 9, 10, 11, 18];

/// The other kinds in `linux/btf.h`: the words after each one's header, and for each of its items.
const OTHERS: [(u32, usize, usize); 12] = [
    (1, 1, 0),
    (2, 0, 0),
    (3, 3, 0),
    (6, 0, 2),
    (7, 0, 0),
    (12, 0, 0),
    (13, 0, 2),
    (14, 1, 0),
    (15, 0, 3),
    (16, 0, 0),
    (17, 1, 0),
    (19, 0, 3),
];

pub fn check(input: &[u8]) {
    check_any(input);
    let (shape, script) = input.split_at(input.len().min(32));
    let (file, offsets) = Writer::file(shape);
    assert_eq!(layout(&file).map(Vec::from), Ok(offsets));
    check_any(&edited(&file, script));
}

fn layout(file: &[u8]) -> Result<Layout, String> {
    let layout = Btf::parse(file).and_then(|btf| btf.layout());
    layout.map_err(|error| error.to_string())
}

/// A file that parses needs every byte that its header claims, and no more.
fn check_any(file: &[u8]) {
    if Btf::parse(file).is_ok() {
        let word = |index: usize| bytemuck::pod_read_unaligned::<u32>(&file[4 * index..][..4]);
        let [header, types, types_len, names, names_len] =
            [1, 2, 3, 4, 5].map(|index| word(index) as usize);
        let end = (header + (types + types_len).max(names + names_len)).max(24);
        assert_eq!(layout(&file[..end]), layout(file));
        assert!(Btf::parse(&file[..end - 1]).is_err());
    }
}

/// A field's index in the layout, and the members that lead to it.
type Wanted = (usize, &'static str);

struct Writer<'a> {
    choices: std::iter::Cycle<std::slice::Iter<'a, u8>>,
    types: Vec<u32>,
    count: u32,
    names: Vec<u8>,
    offsets: Vec<u32>,
}

impl Writer<'_> {
    /// A file with every field that the probes read, and the offset of each.
    fn file(choices: &[u8]) -> (Vec<u8>, Vec<u32>) {
        let mut writer = Writer {
            choices: choices.iter().cycle(),
            types: Vec::new(),
            count: 0,
            names: vec![0],
            offsets: vec![0; Field::ALL.len()],
        };
        let paths = Field::ALL.iter().map(|field| field.path()).enumerate();
        for (name, wanted) in by_first_name(paths) {
            let name = writer.name(name);
            writer.other(name);
            writer.structure(name, wanted);
        }
        let types = 4 * writer.types.len() as u32;
        let names = writer.names.len() as u32;
        let words = [&[0x1_EB9F, 24, 0, types, types, names], &*writer.types].concat();
        let file = [bytemuck::cast_slice(&words), &*writer.names].concat();
        (file, writer.offsets)
    }

    fn choose(&mut self, below: usize) -> usize {
        usize::from(*self.choices.next().unwrap_or(&0)) % below
    }

    fn name(&mut self, name: &str) -> u32 {
        let offset = self.names.len() as u32;
        self.names.extend(name.bytes().chain([0]));
        offset
    }

    fn add(&mut self, name: u32, info: u32, target: u32, data: &[u32]) -> u32 {
        self.types.extend([name, info, target].iter().chain(data));
        self.count += 1;
        self.count
    }

    /// A type that is no struct, whatever its name.
    fn other(&mut self, name: u32) -> u32 {
        let (kind, fixed, each) = OTHERS[self.choose(OTHERS.len())];
        let items = self.choose(3);
        let data = vec![name; fixed + each * items];
        self.add(name, kind << 24 | items as u32, 0, &data)
    }

    fn structure(&mut self, name: u32, wanted: Vec<Wanted>) -> u32 {
        let has_bitfields = self.choose(2) as u32;
        let mut members = Vec::new();
        for (member, inner) in by_first_name(wanted) {
            let mut name = self.name(member);
            let indices: Vec<_> = inner.iter().map(|(index, _)| *index).collect();
            let mut id = if inner.iter().all(|(_, rest)| rest.is_empty()) {
                self.other(name)
            } else {
                self.structure(0, inner)
            };
            let place = |writer: &mut Self| {
                let offset = writer.choose(256) as u32;
                indices
                    .iter()
                    .for_each(|index| writer.offsets[*index] += offset);
                8 * offset
            };
            for _ in 0..self.choose(3) {
                id = match self.choose(2 * ALIASES.len()) {
                    alias @ 0..5 => self.add(0, ALIASES[alias] << 24, id, &[]),
                    other => {
                        let member = [std::mem::take(&mut name), id, place(self)];
                        self.add(0, [STRUCT, UNION][other % 2] << 24 | 1, 0, &member)
                    }
                };
            }
            members.extend([name, id, place(self) | has_bitfields << 26]);
        }
        let info = has_bitfields << 31 | STRUCT << 24 | (members.len() as u32 / 3);
        self.add(name, info, 0, &members)
    }
}

fn by_first_name(paths: impl IntoIterator<Item = Wanted>) -> BTreeMap<&'static str, Vec<Wanted>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (index, path) in paths.into_iter().filter(|(_, path)| !path.is_empty()) {
        let (first, rest) = path.split_once('.').unwrap_or((path, ""));
        groups.entry(first).or_default().push((index, rest));
    }
    groups
}
