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
        // No more is judged than the slowest pipe would have given by now.
        let judged = head[..head.len().min(BLOCK_BYTES)].strip_prefix(mark);
        if judged.is_some_and(|text| looks_like_utf16(text, order)) {
            let (undecoded, decoded) = (head.split_off(mark.len()), Cursor::default());
            return Ok(Box::new(Utf16 { source: rest, order, undecoded, decoded }));
        }
    }
    let text = head.strip_prefix(UTF8_MARK).unwrap_or(&head).to_vec();
    Ok(Box::new(Cursor::new(text).chain(rest)))
}

fn undecided(head: &[u8]) -> bool {
    let in_a_mark = |mark: &[u8]| head.len() < mark.len() && mark.starts_with(head);
    in_a_mark(UTF8_MARK)
        || UTF16_MARKS.iter().any(|&(mark, order)| {
            let in_first_line = head.starts_with(mark) && !has_newline(head, order);
            in_a_mark(mark) || (in_first_line && head.len() < BLOCK_BYTES)
        })
}

/// The byte of a newline is also half of other characters, such as 上.
fn has_newline(text: &[u8], order: UnitOrder) -> bool {
    text.as_chunks().0.iter().any(|&unit| order(unit) == u16::from(b'\n'))
}

/// Binary lines may start with the bytes of a mark too, but theirs end in a one-byte newline.
fn looks_like_utf16(text: &[u8], order: UnitOrder) -> bool {
    has_newline(text, order)
        || (!text.contains(&b'\n') && text.contains(&0) && text.len().is_multiple_of(2))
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
