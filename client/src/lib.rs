//! The Rust SDK for ApogeeMQ.
