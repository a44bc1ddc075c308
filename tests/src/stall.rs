//! A disk that stops answering, for a real server on Linux.

use std::process::Command;

use tempfile::TempDir;

use crate::{Process, Server};

/// A run of a server whose syncs can be made to hang. It dies on drop.
pub struct Stallable {
    process: Process,
    folder: TempDir,
}

impl Stallable {
    /// Starts `server` with a library preloaded, and does not wait for it.
    pub fn launch(server: &Server) -> Self {
        let folder = tempfile::tempdir().expect("a temporary folder");
        let library = folder.path().join("stall_syncs.so");
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/src/stall_syncs.c");
        let mut compiler = Command::new("cc");
        compiler.args(["-shared", "-fPIC", "-Wall", "-Werror", source, "-o"]).arg(&library);
        assert!(compiler.status().expect("a C compiler").success());
        let program = server.program().env("LD_PRELOAD", library);
        let process = program.env("STALL_WHILE", folder.path().join("stalled")).spawn();
        Self { process, folder }
    }

    /// The run itself, for what it logs.
    pub fn process(&self) -> &Process {
        &self.process
    }

    /// Makes every sync hang from now on.
    pub fn stall(&self) {
        std::fs::write(self.folder.path().join("stalled"), "").expect("create a file");
    }

    /// Lets them go on.
    pub fn recover(&self) {
        std::fs::remove_file(self.folder.path().join("stalled")).expect("it was stalled");
    }
}
