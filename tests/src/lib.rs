//! The cluster harness and end-to-end tests of ApogeeMQ.
