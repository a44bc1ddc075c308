//! Compiles the schema of what the broker stores.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=proto");
    let schema = protox::compile(["stored.proto"], ["proto"])?;
    // Equal states must be saved as equal bytes.
    Ok(prost_build::Config::new().btree_map(["."]).compile_fds(schema)?)
}
