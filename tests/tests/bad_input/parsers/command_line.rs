//! What `apogee` reads besides backups: the lines of `send`, its contexts, and the spool of an import.

use std::io::{self, Read};

use apogeemq_protocol::checksum::crc32c;
use apogeemq_tools::probe;

use super::{Parser, Shape, checksums, remoting, samples, scratch};

const LINE_LIMIT: usize = 24;

pub const LINES: Parser = Parser {
    name: "send_lines",
    shape: Shape::Text,
    samples: || {
        let text = "\u{feff}one\r\n\né🚀 two\na line that is over the limit\nlast";
        let utf16 = |order: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(order).collect();
        vec![text.into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)]
    },
    check: lines,
    memory_kib: 512,
};

/// Gives at most `.1` bytes a read, like a slow pipe.
struct Trickle<'a>(&'a [u8], usize);

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.1.min(buffer.len());
        self.0.read(&mut buffer[..count])
    }
}

/// However the bytes arrive, the lines are those of the bytes or, with its mark, of the UTF-16 text.
fn lines(input: &[u8]) -> bool {
    let split = |bytes: &[u8]| {
        let lines = bytes.split_inclusive(|byte| *byte == b'\n').map(|line| {
            let ended = line.strip_suffix(b"\n").map(|it| it.strip_suffix(b"\r").unwrap_or(it));
            let line = ended.unwrap_or(line);
            if line.len() > LINE_LIMIT { Err(line.len()) } else { Ok(line.to_vec()) }
        });
        Vec::from_iter(lines)
    };
    let as_utf16 = [u16::from_le_bytes, u16::from_be_bytes].map(|order| {
        let units = Vec::from_iter(input.as_chunks().0.iter().map(|unit| order(*unit)));
        Some(split(String::from_utf16(&units).ok()?.strip_prefix('\u{feff}')?.as_bytes()))
    });
    let as_bytes = split(input.strip_prefix("\u{feff}".as_bytes()).unwrap_or(input));
    let [at_once, slowly] = [usize::MAX, 1 + input.len() / 16]
        .map(|step| probe::lines(Trickle(input, step), LINE_LIMIT).ok());
    assert!(at_once == slowly, "it matters how the bytes arrive");
    let Some(lines) = at_once else { return false };
    assert!(lines == as_bytes || as_utf16.contains(&Some(lines)));
    true
}

pub const CONTEXTS: Parser = Parser {
    name: "contexts",
    shape: Shape::Text,
    samples: || {
        samples(["current = \"prod\"\n[contexts.prod]\nnameservers = [\"a:1\", \"b:2\"]\n\
                  user = \"ops\"\ntls_ca = '/ca.pem'\n[contexts.dev]\nnameservers = \"a:1\"\nlater = [1.5, {a = 2}]\n"])
    },
    check: contexts,
    memory_kib: 256,
};

/// A file that `apogee` has written again is read again, and then stays as it is.
fn contexts(input: &[u8]) -> bool {
    let Ok(written) = probe::contexts_again(input) else { return false };
    assert_eq!(probe::contexts_again(written.as_bytes()), Ok(written));
    true
}

/// Entries with a length and a checksum, which is repaired.
pub const IMPORT_SPOOL: Parser = Parser {
    name: "import_spool",
    shape: Shape::Binary,
    samples: || {
        let mut entry = vec![0; 20];
        remoting::serve(&remoting::posted_run(), |record| record.put(&mut entry));
        let length = entry.len() as u32 - 8;
        checksums::set(&mut entry, 0, length);
        vec![entry.repeat(2)]
    },
    check: import_spool,
    memory_kib: 64,
};

/// A spool that is read has no entry that was passed over, and none that is cut short.
fn import_spool(input: &[u8]) -> bool {
    let (mut file, mut entries) = (input.to_vec(), 0);
    let mut rest = &mut file[..];
    while let Some(entry) = checksums::get(rest, 0).and_then(|it| rest.split_off_mut(..8 + it)) {
        let checksum = crc32c(&entry[8..]);
        checksums::set(entry, 4, checksum);
        entries += 1;
    }
    let is_whole = rest.is_empty();
    let dir = scratch::folder(&[("spool", file)]);
    let read = probe::count_spooled(&dir.path().join("spool"));
    read.inspect(|read| assert!(is_whole && *read == entries)).is_ok()
}
