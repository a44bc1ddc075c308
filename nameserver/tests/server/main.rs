//! The real `apogee-nameserver`, spoken to in raw frames.

mod brokers;
mod caller;
mod embedded;
mod lone;
mod process;
mod quorum;
mod startup;
