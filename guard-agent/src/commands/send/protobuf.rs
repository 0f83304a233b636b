//! As much of protobuf's wire format as OTLP's logs need.

const VARINT: u64 = 0;
const FIXED64: u64 = 1;
const DELIMITED: u64 = 2;
const FIXED32: u64 = 5;

/// A message that is being written. Each method adds one field, by its number.
#[derive(Default)]
pub struct Message(pub Vec<u8>);

/// The value of a field that was read.
#[derive(Clone, Copy)]
pub enum Field<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}

impl Message {
    pub fn number(self, field: u64, value: u64) -> Self {
        self.varint(field << 3 | VARINT).varint(value)
    }

    pub fn fixed64(self, field: u64, value: u64) -> Self {
        self.varint(field << 3 | FIXED64).raw(&value.to_le_bytes())
    }

    pub fn text(self, field: u64, text: &str) -> Self {
        self.delimited(field, text.as_bytes())
    }

    pub fn message(self, field: u64, message: Self) -> Self {
        self.delimited(field, &message.0)
    }

    pub fn repeated(self, field: u64, messages: impl IntoIterator<Item = Self>) -> Self {
        (messages.into_iter()).fold(self, |all, next| all.message(field, next))
    }

    fn delimited(self, field: u64, bytes: &[u8]) -> Self {
        let tagged = self.varint(field << 3 | DELIMITED);
        tagged.varint(bytes.len() as u64).raw(bytes)
    }

    fn varint(mut self, mut value: u64) -> Self {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.raw(&[value as u8])
    }

    fn raw(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }
}

/// The first field with this number, unless the message is malformed before it.
pub fn find(mut message: &[u8], wanted: u64) -> Option<Field<'_>> {
    loop {
        let tag = take_varint(&mut message)?;
        let field = match tag & 7 {
            VARINT => Field::Number(take_varint(&mut message)?),
            FIXED64 => Field::Bytes(message.split_off(..8)?),
            FIXED32 => Field::Bytes(message.split_off(..4)?),
            DELIMITED => {
                let len = usize::try_from(take_varint(&mut message)?).ok()?;
                Field::Bytes(message.split_off(..len)?)
            }
            _ => return None,
        };
        if tag >> 3 == wanted {
            return Some(field);
        }
    }
}

fn take_varint(bytes: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = *bytes.split_off_first()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}
