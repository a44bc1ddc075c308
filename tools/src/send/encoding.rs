//! Byte-order marks, and the UTF-16 that Windows shells write.

use std::io::{self, Cursor, Read};

const UTF8_MARK: &[u8] = b"\xef\xbb\xbf";
const UTF16_MARKS: [(&[u8], UnitOrder); 2] =
    [(b"\xff\xfe", u16::from_le_bytes), (b"\xfe\xff", u16::from_be_bytes)];
const BLOCK_BYTES: usize = 64 << 10;

type UnitOrder = fn([u8; 2]) -> u16;

/// `source` without its byte-order mark, and as UTF-8 if it is UTF-16.
///
/// It reads no further than it must to decide, so that a first line typed by hand is not held back.
pub fn decode<'a>(mut source: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut head = Vec::new();
    let mut ended = false;
    while !ended && undecided(&head) {
        ended = read_more(&mut source, &mut head)? == 0;
    }
    // A terminal would wait for a second end of input if it were read again.
    let rest = source.take(if ended { 0 } else { u64::MAX });
    for (mark, order) in UTF16_MARKS {
        if let Some(text) = head.strip_prefix(mark).filter(|text| looks_like_utf16(text, order)) {
            let (undecoded, decoded) = (text.to_vec(), Cursor::default());
            return Ok(Box::new(Utf16 { source: rest, order, undecoded, decoded }));
        }
    }
    let text = head.strip_prefix(UTF8_MARK).unwrap_or(&head).to_vec();
    Ok(Box::new(Cursor::new(text).chain(rest)))
}

fn undecided(head: &[u8]) -> bool {
    let in_a_mark = |mark: &[u8]| head.len() < mark.len() && mark.starts_with(head);
    let in_first_line = !head.contains(&b'\n') || (head.len() % 2 == 1 && head.ends_with(b"\0\n"));
    in_a_mark(UTF8_MARK)
        || UTF16_MARKS.iter().any(|(mark, _)| {
            in_a_mark(mark) || (head.starts_with(mark) && in_first_line && head.len() < BLOCK_BYTES)
        })
}

/// Binary lines may start with the bytes of a mark too, but theirs end in a one-byte newline.
fn looks_like_utf16(text: &[u8], order: UnitOrder) -> bool {
    let (units, odd_byte) = text.as_chunks();
    units.iter().any(|&unit| order(unit) == u16::from(b'\n'))
        || (!text.contains(&b'\n') && text.contains(&0) && odd_byte.is_empty())
}

/// Appends what one read gives, and returns how much that is.
pub fn read_more(source: &mut impl Read, buffer: &mut Vec<u8>) -> io::Result<usize> {
    let filled = buffer.len();
    buffer.resize(filled + BLOCK_BYTES, 0);
    let result = loop {
        match source.read(&mut buffer[filled..]) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => break result,
        }
    };
    buffer.truncate(filled + result.as_ref().map_or(0, |&count| count));
    result
}

/// Reads UTF-16 as UTF-8. What is not valid is an error, never a replacement character.
struct Utf16<R> {
    source: R,
    order: UnitOrder,
    undecoded: Vec<u8>,
    decoded: Cursor<String>,
}

impl<R: Read> Read for Utf16<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        /// A character takes at most this much, so more that does not decode is not merely cut off.
        const PAIR_BYTES: usize = 4;
        loop {
            let count = self.decoded.read(buffer)?;
            if count > 0 || buffer.is_empty() {
                return Ok(count);
            }
            let units = self.undecoded.as_chunks().0.iter().map(|&unit| (self.order)(unit));
            let text: String = char::decode_utf16(units).map_while(Result::ok).collect();
            if !text.is_empty() {
                self.undecoded.drain(..2 * text.encode_utf16().count());
                self.decoded = Cursor::new(text);
            } else if self.undecoded.len() >= PAIR_BYTES
                || read_more(&mut self.source, &mut self.undecoded)? == 0
            {
                return match self.undecoded.is_empty() {
                    true => Ok(0),
                    false => Err(io::Error::other("it starts as UTF-16 but is not valid UTF-16")),
                };
            }
        }
    }
}
