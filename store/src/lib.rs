//! The commit log of ApogeeMQ, with its indexes and recovery.

pub mod fs;
