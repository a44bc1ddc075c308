//! Protobuf without a schema, so that a mutation can change one field and keep the lengths around it true.

use fastrand::Rng;
use prost::encoding::{decode_varint, encode_varint};

use super::mutation;

/// Whatever can be read as a message is taken for one, down to here.
const MAX_DEPTH: usize = 10;

#[derive(Clone)]
pub enum Value {
    Number(u64),
    Fixed(Vec<u8>),
    Bytes(Vec<u8>),
}

/// Each with its number.
pub type Fields = Vec<(u64, Value)>;

pub fn read(mut bytes: &[u8]) -> Option<Fields> {
    let mut fields = Fields::new();
    while !bytes.is_empty() {
        let key = decode_varint(&mut bytes).ok().filter(|key| key >> 3 > 0)?;
        let value = match key & 7 {
            0 => Value::Number(decode_varint(&mut bytes).ok()?),
            1 => Value::Fixed(bytes.split_off(..8)?.into()),
            2 => {
                let length = decode_varint(&mut bytes).ok()?;
                Value::Bytes(bytes.split_off(..length.try_into().ok()?)?.into())
            }
            5 => Value::Fixed(bytes.split_off(..4)?.into()),
            _ => return None,
        };
        fields.push((key >> 3, value));
    }
    Some(fields)
}

pub fn write(fields: &Fields) -> Vec<u8> {
    let mut out = Vec::new();
    for (number, value) in fields {
        let (kind, prefix, bytes) = match value {
            Value::Number(value) => (0, Some(*value), &[][..]),
            Value::Fixed(bytes) => (if bytes.len() == 8 { 1 } else { 5 }, None, &bytes[..]),
            Value::Bytes(bytes) => (2, Some(bytes.len() as u64), &bytes[..]),
        };
        encode_varint(number << 3 | kind, &mut out);
        prefix.into_iter().for_each(|prefix| encode_varint(prefix, &mut out));
        out.extend_from_slice(bytes);
    }
    out
}

/// Messages as one message. It is the input of a check that frames them itself.
pub fn list<T: AsRef<[u8]>>(items: impl IntoIterator<Item = T>) -> Vec<u8> {
    write(&items.into_iter().map(|item| (1, Value::Bytes(item.as_ref().into()))).collect())
}

/// What [`list`] was given.
pub fn items(list: &[u8]) -> Vec<Vec<u8>> {
    let item = |(_, value)| if let Value::Bytes(bytes) = value { Some(bytes) } else { None };
    read(list).unwrap_or_default().into_iter().filter_map(item).collect()
}

pub fn mutate(rng: &mut Rng, input: &mut Vec<u8>, donor: &[u8]) {
    mutate_within(rng, input, donor, MAX_DEPTH);
}

fn mutate_within(rng: &mut Rng, input: &mut Vec<u8>, donor: &[u8], depth: usize) {
    let Some(mut fields) = read(input).filter(|fields| !fields.is_empty() && depth > 0) else {
        return mutation::of_bytes(rng, input, donor);
    };
    // Of two the larger, since that has more in it to change.
    let size = |at: &usize| if let Value::Bytes(bytes) = &fields[*at].1 { bytes.len() } else { 0 };
    let drawn = [rng.usize(..fields.len()), rng.usize(..fields.len())];
    let (at, other) = (drawn.into_iter().max_by_key(size).unwrap_or(0), rng.usize(..fields.len()));
    match (rng.u8(..24), &mut fields[at].1) {
        (0, _) => drop(fields.remove(at)),
        (1, _) => fields.insert(other, fields[at].clone()),
        (2, _) => fields.swap(at, other),
        (3, _) => fields[at].0 = rng.u64(1..17),
        // A field that was zero is not there to be changed.
        (4 | 5, _) => fields.push((rng.u64(1..7), Value::Number(mutation::number(rng, 1)))),
        (_, Value::Number(value)) => *value = mutation::number(rng, *value),
        (_, Value::Fixed(bytes)) => bytes.fill(rng.choice([0, 1, 255]).unwrap_or(0)),
        (_, Value::Bytes(bytes)) => mutate_within(rng, bytes, donor, depth - 1),
    }
    *input = write(&fields);
}
