//! What reads files and stdin, for the tests and the fuzzer that feed it bad input. It is no part of the API.

use std::io::{self, Read};
use std::path::Path;

use crate::backup::Opened;
use crate::context::Contexts;
use crate::import::spool::Reader;
use crate::send::lines::{Line, read_lines};

/// Each line's body, or its length if that is over `limit`.
pub fn lines(source: impl Read, limit: usize) -> io::Result<Vec<Result<Vec<u8>, usize>>> {
    let mut all = Vec::new();
    let keep = |lines: Vec<Line>| {
        all.extend(lines.into_iter().map(|line| match line {
            Line::Body(body) => Ok(body.into()),
            Line::TooLong { bytes, .. } => Err(bytes),
        }));
        true
    };
    read_lines(source, |bytes| (bytes > limit).then_some(limit), keep).map(|()| all)
}

/// The file of contexts as a change would write it.
pub fn contexts_again(file: &[u8]) -> Result<String, String> {
    toml::to_string(&Contexts::parse(file)?).map_err(|error| error.to_string())
}

/// What `apogee backup verify` prints.
pub fn verify_backup(dir: &Path) -> Result<String, String> {
    let manifest = Opened::open(dir).and_then(Opened::verify);
    manifest.map(|manifest| manifest.to_string()).map_err(|failure| failure.cause().into())
}

/// How many entries the spool of an import with one destination has.
pub fn count_spooled(path: &Path) -> Result<usize, String> {
    let count = Reader::open(path.into(), 1).and_then(|mut reader| {
        let entries = std::iter::from_fn(|| reader.next().map(|it| it.map(|_| 1)).transpose());
        entries.sum()
    });
    count.map_err(|failure| failure.cause().into())
}
