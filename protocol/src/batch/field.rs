//! The fields that an entry is made of: each is a kind, a length and a value.

use super::{Terms, varint};

/// The kinds of field. A reader skips those that it does not know. A broker stores unknown kinds
/// below [`kind::FIRST_BINDING`] and refuses the others, which ask something of it.
pub(super) mod kind {
    pub const BINARY_ID: u8 = 1;
    pub const TEXT_ID: u8 = 2;
    pub const BORN_AT: u8 = 3;
    pub const COMPRESSED: u8 = 4;
    pub const TAG: u8 = 5;
    pub const ORDER_KEY: u8 = 6;
    pub const KEY: u8 = 7;
    pub const PROPERTY: u8 = 8;
    pub const TRANSACTION: u8 = 9;
    /// What only RocketMQ's clients want back.
    pub const REMOTING: u8 = 10;
    pub const FIRST_BINDING: u8 = 128;
    /// It comes first, so that one byte tells whether a message has any.
    pub const TERMS: u8 = 128;
    /// Only a broker writes it.
    pub const ORIGIN: u8 = 255;
}

/// Begins a field, whose value of that `length` the caller appends.
pub(super) fn open(out: &mut Vec<u8>, kind: u8, length: usize) {
    out.push(kind);
    varint::put(out, length as u64);
}

pub(super) fn put(out: &mut Vec<u8>, kind: u8, value: &[u8]) {
    open(out, kind, value.len());
    out.extend_from_slice(value);
}

#[inline]
pub(super) fn take_field<'a>(fields: &mut &'a [u8]) -> Option<(u8, &'a [u8])> {
    Some((*fields.split_off_first()?, varint::take_prefixed(fields)?))
}

pub(super) fn put_terms(out: &mut Vec<u8>, terms: &Terms) {
    if *terms != Terms::default() {
        open(out, kind::TERMS, terms.size());
        terms.put(out);
    }
}

/// Whether an entry with these fields has terms.
#[inline]
pub(super) fn has_terms(fields: &[u8]) -> bool {
    fields.first() == Some(&kind::TERMS)
}
