//! Compiles the wire schema. `protox` does the parsing, so no `protoc` is needed.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=proto");
    prost_build::compile_fds(protox::compile(["envelope.proto"], ["proto"])?)?;
    Ok(())
}
