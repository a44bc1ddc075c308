//! `apogee-nameserver`.

fn main() -> std::process::ExitCode {
    apogeemq_nameserver::main()
}
