//! Compiles the wire schema. `protox` does the parsing, so no `protoc` is needed.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=proto");
    let schema = protox::compile(["envelope.proto"], ["proto"])?;
    prost_build::Config::new().skip_debug([".apogeemq.v1.Secret"]).compile_fds(schema)?;
    Ok(())
}
