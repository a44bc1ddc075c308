//! Reading a spool, for the tests and the fuzzer that feed it bad input. It is no part of the API.

use std::path::Path;

use apogeemq_protocol::batch::Batch;

use super::OutboxError;
use super::spool::Spool;

/// The number of each message, with its batch.
pub fn read_spool(path: &Path, salvages: bool) -> Result<Vec<(u64, Batch)>, OutboxError> {
    let (mut spool, _) = Spool::open(path, u64::MAX, salvages)?;
    let numbers = Vec::from_iter(spool.labels().map(|label| label.number));
    numbers.into_iter().map(|number| Ok((number, spool.read(number)?))).collect()
}
