//! Compiles the wire schema. `protox` does the parsing, so no `protoc` is needed.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=proto");
    let schema = protox::compile(["envelope.proto"], ["proto"])?;
    let mut config = prost_build::Config::new();
    config.skip_debug([".apogeemq.v1.Secret"]);
    // It is rare, and would make every response twice as large.
    config.boxed(".apogeemq.v1.Response.kind.inventory").compile_fds(schema)?;
    Ok(())
}
