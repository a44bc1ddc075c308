//! A sorted table of fixed-size rows on disk.
//!
//! Rows are stored in blocks of [`ROWS_PER_BLOCK`], each followed by a checksum, so that a search
//! checks just what it reads.

use std::marker::PhantomData;
use std::path::Path;

use apogeemq_protocol::checksum::crc32c_of_parts;
use bytes::{Buf, BufMut};

use crate::error::{During, Result, StoreError};
use crate::fs::Readable;

const ROWS_PER_BLOCK: u64 = 128;
const CHECKSUM_BYTES: u64 = 4;

pub(super) trait Row: Copy {
    const BYTES: u64;
    fn put(&self, out: &mut Vec<u8>);
    fn take(bytes: &mut &[u8]) -> Self;
}

/// Covers the block's position too, so that a block in the wrong place fails.
fn block_checksum(position: u64, rows: &[u8]) -> u32 {
    crc32c_of_parts([&position.to_le_bytes()[..], rows])
}

/// Appends a table to `file`, which holds the file from its first byte.
pub(super) fn put_table<R: Row>(file: &mut Vec<u8>, rows: impl IntoIterator<Item = R>) {
    let mut rows = rows.into_iter().peekable();
    while rows.peek().is_some() {
        let start = file.len();
        rows.by_ref().take(ROWS_PER_BLOCK as usize).for_each(|row| row.put(file));
        file.put_u32_le(block_checksum(start as u64, &file[start..]));
    }
}

pub(super) struct Table<'a, R> {
    file: &'a dyn Readable,
    path: &'a Path,
    start: u64,
    rows: u64,
    row: PhantomData<R>,
}

impl<'a, R: Row> Table<'a, R> {
    pub fn new(file: &'a dyn Readable, path: &'a Path, start: u64, rows: u32) -> Self {
        Self { file, path, start, rows: rows.into(), row: PhantomData }
    }

    /// The position after the table.
    pub fn end(&self) -> u64 {
        self.start + self.rows * R::BYTES + self.blocks() * CHECKSUM_BYTES
    }

    /// Tests the checksum of every block.
    pub fn check(&self) -> Result<()> {
        (0..self.blocks()).try_for_each(|block| self.block(block).map(drop))
    }

    /// The number of rows for which `before` holds, which must all come first.
    pub fn partition_point(&self, before: impl Fn(&R) -> bool) -> Result<u64> {
        let (mut low, mut high) = (0, self.blocks());
        while low < high {
            let middle = low.midpoint(high);
            let rows = self.block(middle)?;
            match rows.partition_point(&before) {
                0 => high = middle,
                all if all == rows.len() => low = middle + 1,
                some => return Ok(middle * ROWS_PER_BLOCK + some as u64),
            }
        }
        Ok((low * ROWS_PER_BLOCK).min(self.rows))
    }

    /// The row before row number `row`, if there is one.
    pub fn row_before(&self, row: u64) -> Result<Option<R>> {
        row.checked_sub(1).map_or(Ok(None), |row| Ok(self.rows_from(row, 1, |_| true)?.pop()))
    }

    /// Up to `limit` rows from number `first` on, while `wanted` holds.
    pub fn rows_from(
        &self,
        first: u64,
        limit: usize,
        wanted: impl Fn(&R) -> bool,
    ) -> Result<Vec<R>> {
        let mut found = Vec::new();
        for block in first / ROWS_PER_BLOCK..self.blocks() {
            let skip = first.saturating_sub(block * ROWS_PER_BLOCK) as usize;
            for row in self.block(block)?.into_iter().skip(skip) {
                if !wanted(&row) {
                    return Ok(found);
                }
                found.push(row);
                if found.len() >= limit {
                    return Ok(found);
                }
            }
        }
        Ok(found)
    }

    fn blocks(&self) -> u64 {
        self.rows.div_ceil(ROWS_PER_BLOCK)
    }

    fn block(&self, number: u64) -> Result<Vec<R>> {
        let position = self.start + number * (ROWS_PER_BLOCK * R::BYTES + CHECKSUM_BYTES);
        let count = (self.rows - number * ROWS_PER_BLOCK).min(ROWS_PER_BLOCK);
        let row_bytes = (count * R::BYTES) as usize;
        let bytes = self
            .file
            .read(position, row_bytes + CHECKSUM_BYTES as usize)
            .during("read", self.path)?;
        let (mut rows, mut checksum) = bytes.split_at(row_bytes.min(bytes.len()));
        if checksum.try_get_u32_le() != Ok(block_checksum(position, rows)) {
            return Err(StoreError::damaged(self.path, position, "a block fails its checksum"));
        }
        Ok((0..count).map(|_| R::take(&mut rows)).collect())
    }
}
