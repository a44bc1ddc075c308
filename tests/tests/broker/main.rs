//! The broker: as a real process, and in this process on a disk that can stall and lose power.

mod bad_input;
mod broker_conf;
mod clock;
mod disk;
mod extremes;
mod lifecycle;
mod monitoring;
mod pinned;
mod released;
mod replicas;
mod retention;
mod settings;
mod statuses;
mod support;
