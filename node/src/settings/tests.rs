use std::time::Duration;

use super::*;
use crate::{AuthSettings, TlsSettings};

#[derive(Debug, Default)]
struct Config {
    listen: String,
    advertise: Option<String>,
    data_dir: PathBuf,
    cluster: String,
    max_connections: usize,
    tls: TlsSettings,
    auth: AuthSettings,
    max_body: usize,
    retention: Duration,
    sync: bool,
    auto_create: bool,
    nameservers: Vec<String>,
}

fn load(file: &[u8], variables: &[(&str, &str)], flags: &[&str]) -> Result<Config, String> {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("server.toml");
    std::fs::write(&path, file).unwrap();
    let flush = Kind::one_of(&[("ASYNC_FLUSH", false), ("SYNC_FLUSH", true)]);
    let settings = Settings::new("server", "", Config { max_body: 4 << 20, ..Config::default() })
        .common(
            |Config {
                 listen, advertise, data_dir, cluster, max_connections, tls, auth, ..
             }| {
                Common { tls, auth, listen, advertise, data_dir, cluster, max_connections }
            },
        )
        .add("max_body_size", "The largest body", Kind::size(1..=1 << 30), |c| &mut c.max_body)
        .add("retention", "", Kind::duration(..), |c| &mut c.retention)
        .add("flush", "", flush, |c| &mut c.sync)
        .add("auto_create", "", Kind::boolean(), |c| &mut c.auto_create)
        .add("nameservers", "", Kind::reachable_address().list(), |c| &mut c.nameservers);
    let variable = |name: &str| variables.iter().find(|(n, _)| *n == name).map(|(_, v)| v.into());
    let loaded =
        settings.load([&["server", "-c", path.to_str().unwrap()], flags].concat(), variable);
    let folder = format!("{}/", dir.path().display());
    loaded.map(|loaded| loaded.config).map_err(|error| error.to_string().replace(&folder, ""))
}

fn file_error(file: &[u8]) -> String {
    load(file, &[], &[]).unwrap_err()
}

#[test]
fn a_flag_beats_a_variable_which_beats_the_file() {
    let file = b"cluster = 'file'\nmax_connections = 1_000\nretention = '3d'";
    let variables =
        [("APOGEE_CLUSTER", "variable"), ("APOGEE_MAX_CONNECTIONS", "2"), ("APOGEE_RETENTION", "")];
    let config = load(file, &variables, &["--cluster", "flag", "--auto-create"]).unwrap();
    assert_eq!((&*config.cluster, config.max_connections), ("flag", 2));
    assert_eq!(config.retention, Duration::from_secs(72 * 3600));
    assert_eq!((config.max_body, config.auto_create), (4 << 20, true));
}

#[test]
fn files_are_taken_as_people_have_them() {
    let file = "\u{feff}# 注释\r\nflush = 'sync_flush'\r\nnameservers = ['a:1', 'b:2; c:3']";
    let config = load(file.as_bytes(), &[], &[]).unwrap();
    assert!(config.sync);
    assert_eq!(config.nameservers, ["a:1", "b:2", "c:3"]);

    assert_eq!(
        file_error(b"\xFF\xFEa\0"),
        "server.toml: the file looks like UTF-16; save it as UTF-8"
    );
    assert_eq!(
        file_error(b"\n# \xD7\xA2\xCA"),
        "server.toml: line 2 is not UTF-8; save the file as UTF-8"
    );
}

#[test]
fn sizes_take_units() {
    for (text, bytes) in [("7", 7), ("16KB", 16 << 10), ("4 MiB", 4 << 20), ("1g", 1 << 30)] {
        assert_eq!(load(b"", &[], &["--max-body-size", text]).unwrap().max_body, bytes);
    }
    for text in ["", "MB", "-1", "1.5MB", "4BB", "99999999999TB"] {
        let error = load(b"", &[], &["--max-body-size", text]).unwrap_err();
        assert!(error.contains("is not a size"), "{error}");
    }
}

#[test]
fn a_mistake_in_the_file_gives_its_line_and_the_nearest_spelling() {
    assert_eq!(
        file_error(b"\r\nmaxBodySise = 1\r\naaa = 1"),
        r#"server.toml, line 2: unknown setting "maxBodySise"; did you mean `max_body_size`?"#
    );
    assert_eq!(
        file_error(b"[broker]\n\nflush = 'SYNC_FLUSH'"),
        r#"server.toml, line 3: unknown setting "broker.flush"; did you mean `flush`?"#
    );
    assert_eq!(
        file_error(b"flush = 'SYNC_FLUHS'"),
        "server.toml, line 1: bad value for `flush`: \"SYNC_FLUHS\" is not one of ASYNC_FLUSH, \
         SYNC_FLUSH; did you mean SYNC_FLUSH?"
    );
    assert!(file_error(b"\nflush = SYNC_FLUSH").starts_with("server.toml, line 2: not valid TOML"));
    assert!(file_error(b"retention = 72").contains("write it with its unit"));
    assert!(file_error(b"\"\\u001b[2J\" = 1").contains(r#"unknown setting "\u{1b}[2J"; --help"#));
}

#[test]
fn a_bad_value_names_its_flag_or_variable() {
    assert_eq!(
        load(b"", &[], &["--max-body-size", "2GB"]).unwrap_err(),
        "--max-body-size: bad value for `max_body_size`: \"2GB\" is out of range; it must be at \
         least 1B and at most 1GiB"
    );
    let error = load(b"", &[("APOGEE_LISTEN", "9876")], &[]).unwrap_err();
    assert!(error.starts_with("APOGEE_LISTEN: bad value for `listen`: \"9876\" is not an address"));
}

#[test]
fn a_wildcard_needs_an_address_to_advertise() {
    for wildcard in ["0.0.0.0:1", "[::]:1"] {
        assert!(load(b"", &[], &["--listen", wildcard]).unwrap_err().contains("add --advertise"));
        assert!(load(b"", &[], &["--advertise", wildcard]).unwrap_err().contains("nobody can"));
        assert!(load(b"advertise = 'host:1'", &[], &["--listen", wildcard]).is_ok());
    }
}

#[test]
fn help_shows_each_flag_with_its_default() {
    let help = load(b"", &[], &["--help"]).unwrap_err();
    let help = help.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(help.contains("--max-body-size <SIZE> The largest body [default: 4MiB]"), "{help}");
}
