//! The ApogeeMQ nameserver: cluster metadata on Raft, and routes.
