//! The real `apogee-nameserver`, spoken to in raw frames.

mod brokers;
mod caller;
mod embedded;
mod failover;
mod groups;
mod lone;
mod members;
mod monitoring;
mod process;
mod quorum;
mod startup;
