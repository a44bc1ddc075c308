//! The ApogeeMQ broker.
