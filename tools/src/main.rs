//! `apogee`, the command line of ApogeeMQ.

fn main() -> std::process::ExitCode {
    apogeemq_tools::main()
}
