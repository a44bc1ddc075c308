//! `apogee-broker`.

fn main() -> std::process::ExitCode {
    apogeemq_broker::main()
}
