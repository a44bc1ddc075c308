//! Saved contexts, and completions.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use apogeemq_tests::{Cluster, Port, Program};
use serde_json::json;
use tempfile::TempDir;

use crate::{closed_pipe, rows};

struct Config(TempDir);

impl Config {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn with(bytes: impl AsRef<[u8]>) -> Self {
        let config = Self::new();
        fs::create_dir(config.file().parent().unwrap()).unwrap();
        fs::write(config.file(), bytes).unwrap();
        config
    }

    fn file(&self) -> PathBuf {
        self.0.path().join("apogee/contexts.toml")
    }

    fn apogee(&self, line: &str) -> Program {
        Program::apogee().env("XDG_CONFIG_HOME", self.0.path()).args(line.split(' '))
    }
}

#[test]
fn a_flag_beats_the_environment_which_beats_the_current_context() {
    let (cluster, port, config) = (Cluster::start(), Port::reserve(), Config::new());
    let (up, down) = (cluster.addresses(), port.address());
    for line in [&format!("add up -n {up}"), &format!("add down -n {down}"), "use up"] {
        config.apogee(&format!("context {line}")).run().assert_success();
    }
    let list = |flags: &str| config.apogee(&format!("topic list --timeout 2s{flags}"));
    list("").run().assert_success();
    list("").env("NAMESRV_ADDR", &down).run().assert_exit(1).assert_stderr(&down);
    config.apogee("context use down").run().assert_success();
    list("").env("APOGEE_NAMESERVERS", &up).run().assert_success();
    list(" --context up").env("APOGEE_NAMESERVERS", &down).run().assert_success();
    list(&format!(" --context down -n {up}")).run().assert_success();
    list(" --context typo").run().assert_exit(2).assert_stderr("no context \"typo\"");
}

#[test]
fn contexts_are_added_chosen_and_removed_in_a_private_file() {
    let config = Config::new();
    let run = |line: &str| config.apogee(&format!("context {line}")).run();
    assert_eq!(run("list --json").json(), json!({"current": null, "contexts": []}));
    assert!(!config.file().parent().unwrap().exists());
    for line in ["add 生产 -n a:1;b:2", "add 生产 -n a:1,b:2", "add x.y -n c:3", "use 生产"] {
        run(line).assert_success();
    }
    assert_eq!(rows(&run("list"))[1..], ["x.y - c:3 - -", "生产 yes a:1,b:2 - -"]);
    assert_eq!(fs::metadata(config.file()).unwrap().permissions().mode() & 0o777, 0o600);
    run("add x.y -n d:4").assert_exit(1).assert_stderr("--replace");
    run("add x.y -n d:4 --replace").assert_success();
    run("add z").assert_exit(2).assert_stderr("-n HOST:PORT");
    run("add a/b -n d:4").assert_exit(2);
    run("use z").assert_exit(2);
    run("remove 生产").assert_exit(2).assert_stderr("--yes");
    run("remove 生产 --yes").assert_success().assert_stderr("No context is current");
    run("use x.y").assert_success();
    run("use --none").assert_success();
    let kept = json!({"name": "x.y", "nameservers": "d:4", "user": null, "tls": false});
    let left = json!({"current": null, "contexts": [kept]});
    assert_eq!(run("list --json").json(), left);
}

#[test]
fn commands_at_once_lose_no_context_and_home_is_the_fallback() {
    let home = TempDir::new().unwrap();
    let apogee = || Program::apogee().env("XDG_CONFIG_HOME", "").env("HOME", home.path());
    let add = |n| apogee().args(["context", "add", &format!("c{n}"), "-n", "a:1"]).spawn();
    for process in Vec::from_iter((0..8).map(add)) {
        process.finish().assert_success();
    }
    assert_eq!(rows(&apogee().args(["context", "list"]).run()).len(), 9);
    assert_eq!(fs::read_dir(home.path().join(".config/apogee")).unwrap().count(), 1);
}

#[test]
fn an_edited_file_is_read_or_refused_by_line_and_unknown_settings_are_kept_but_not_ignored() {
    let config = Config::with(
        "\u{feff}# 注释\r\n[contexts.a]\r\nnameservers = 'a:1; b:2'\r\n\
         [contexts.b]\r\nnameservers = ['c:3']\r\ntls = { ca = 'ca.pem' }\r\n",
    );
    config.apogee("context use a").run().assert_success();
    assert!(fs::read_to_string(config.file()).unwrap().contains("ca.pem"));
    config.apogee("context use b").run().assert_exit(2).assert_stderr("the setting \"tls\"");

    config.apogee("context list").run().assert_success().assert_stderr("the setting \"tls\"");
    let dangling = Config::with("current = 'Prod'");
    dangling.apogee("context list").run().assert_success().assert_stderr("does not exist");

    for (bytes, named) in [
        (&b"\n[contexts.a]\npassword = hunter2\n"[..], "line 3"),
        (b"curent = 'a'", "curent"),
        (b"[contexts.a]\nnameservers = 9876", "nameservers must be"),
        (b"\xff\xfec\0", "UTF-8"),
    ] {
        let config = Config::with(bytes);
        let refused = config.apogee("context add b -n a:1").run();
        refused.assert_exit(2).assert_stderr("contexts.toml").assert_stderr(named);
        assert!(!refused.stderr.contains("hunter2"));
        assert_eq!(fs::read(config.file()).unwrap(), bytes);
    }
}

#[test]
fn completions_are_printed_for_each_shell_and_work_in_bash() {
    let completions = |shell| Program::apogee().args(["completions", shell]);
    for shell in ["zsh", "fish", "elvish", "powershell"] {
        assert!(completions(shell).run().assert_success().stdout_text().contains("max-age"));
    }
    completions("csh").run().assert_exit(2).assert_stderr("bash");
    completions("bash").stdout_to(closed_pipe()).run().assert_success();

    let script = tempfile::NamedTempFile::new().unwrap();
    fs::write(&script, &completions("bash").run().stdout).unwrap();
    let press_tab = "source \"$0\"; COMP_WORDS=(apogee store ve); COMP_CWORD=2; \
                     _apogee apogee ve store; echo \"${COMPREPLY[@]}\"";
    let mut bash = std::process::Command::new("bash");
    let offered = bash.args(["-c", press_tab]).arg(script.path()).output().unwrap();
    assert_eq!(offered.stdout, b"verify\n");
}
