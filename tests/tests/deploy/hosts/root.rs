//! A host's file system: the programs where the image has them, and what the deployment mounts.
//! Only its volumes can be written.

use std::path::{Path, PathBuf};

use apogeemq_tests::Program;

use super::names::RESOLVER_FILES;
use crate::plans::Launch;
use crate::write;

/// It lies in the test's own `/run`, and is never deleted, since real folders are mounted in it.
pub struct Root {
    folder: PathBuf,
    launch: Launch,
}

pub fn mount(options: &str, source: impl AsRef<Path>, target: impl AsRef<Path>) {
    let paths = [source.as_ref(), target.as_ref()];
    Program::tool("mount").args(["-o", options]).args(paths).run().assert_success();
}

impl Root {
    pub fn create(name: &str, launch: &Launch) -> Self {
        let mut mounts: Vec<(&str, PathBuf, String)> = Vec::new();
        let system =
            ["/dev", "/lib", "/lib64", "/usr/lib", "/proc"].into_iter().chain(RESOLVER_FILES);
        let system = system.filter(|path| Path::new(path).exists());
        mounts.extend(system.map(|path| ("rbind", path.into(), path.into())));
        for (name, program) in [
            ("apogee", Program::apogee()),
            ("apogee-broker", Program::broker()),
            ("apogee-nameserver", Program::nameserver()),
        ] {
            mounts.push(("bind", program.path().into(), format!("/usr/local/bin/{name}")));
        }
        mounts.extend(launch.mounts.iter().map(|mount| {
            if mount.is_writable {
                std::fs::create_dir_all(&mount.source).unwrap();
            }
            let options = if mount.is_writable { "bind" } else { "bind,ro" };
            (options, mount.source.clone(), mount.target.clone())
        }));

        let folder = Path::new("/run/roots").join(name);
        let within = |target: &str| folder.join(target.trim_start_matches('/'));
        for (_, source, target) in &mounts {
            if source.is_dir() {
                std::fs::create_dir_all(within(target)).unwrap();
            } else {
                write(within(target), "");
            }
        }
        mount("bind,ro", &folder, &folder);
        mounts.iter().for_each(|(options, source, target)| mount(options, source, within(target)));
        Self { folder, launch: launch.clone() }
    }

    /// Has `runner`, which runs its arguments, run the deployment's command in this root.
    pub fn enter(&self, runner: Program) -> Program {
        let variables = self.launch.variables.iter().map(|(name, value)| format!("{name}={value}"));
        let path = "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
        let runner = runner.args(["env", "-i", path]).args(variables);
        runner.arg("chroot").arg(&self.folder).args(&self.launch.command)
    }
}
