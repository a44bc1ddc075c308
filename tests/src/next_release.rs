//! Both servers as the next release would be if it raised the format level and changed nothing else.
//! It is run under the name of the one that it is to be.

fn main() -> std::process::ExitCode {
    apogeemq_protocol::format::play_next_release();
    let name = std::env::args_os().next().unwrap_or_default();
    if name == "apogee-broker" { apogeemq_broker::main() } else { apogeemq_nameserver::main() }
}
