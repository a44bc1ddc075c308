//! The units' commands, with the configurations edited for each machine as their comments say.

use std::path::Path;

use super::{Launch, Mount, Plan, SECRET, STATE, STOP_SECONDS, Server};
use crate::{read, shipped, write};

const SECRET_FILE: &str = "/etc/apogee/cluster-secret";
const CREDENTIALS: &str = "/run/credentials/unit";

pub fn systemd() -> Plan {
    let folder = tempfile::tempdir().unwrap();
    let (mut servers, files) = (Vec::new(), folder.path());
    write(files.join("secret"), SECRET);
    for id in 1..=3 {
        let name = format!("ns{id}.internal");
        servers.push(server("nameserver", "nameserver", name, &[format!("id = {id}")], files));
    }
    for (id, role) in ["SYNC_MASTER", "SLAVE", "SLAVE"].into_iter().enumerate() {
        let name = format!("broker-a-{id}.internal");
        let edits = [
            format!("id = {id}"),
            format!("role = \"{role}\""),
            format!("advertise = \"{name}:10911\""),
        ];
        servers.push(server("broker", "broker-a", name, &edits, files));
    }
    let nameservers = "ns1.internal:9876,ns2.internal:9876,ns3.internal:9876";
    let command = ["apogee", "-n", nameservers, "--user", "cluster", "--secret-file", SECRET_FILE];
    let command_line = Launch {
        command: command.map(String::from).into(),
        mounts: vec![Mount::read_only(files.join("secret"), SECRET_FILE)],
        ..Launch::default()
    };
    Plan { servers, command_line, nameservers: nameservers.into(), tls: None, _folder: folder }
}

fn server(kind: &str, group: &str, name: String, edits: &[String], files: &Path) -> Server {
    let config = read(shipped(&format!("config/{kind}.toml")));
    let edited = config.lines().map(|line| {
        let edit = edits.iter().find(|edit| edit.split(' ').next() == line.split(' ').next());
        format!("{}\n", edit.map_or(line, String::as_str))
    });
    let edited: String = edited.collect();

    let unit = read(shipped(&format!("systemd/apogee-{kind}.service")));
    assert_eq!(after(&unit, "TimeoutStopSec="), STOP_SECONDS.to_string());
    let credential = after(&unit, "LoadCredential=").strip_suffix(&format!(":{SECRET_FILE}"));
    let command = after(&unit, "ExecStart=").replace("${CREDENTIALS_DIRECTORY}", CREDENTIALS);
    let (state, own) = (files.join(&name), after(&unit, "StateDirectory=apogee/"));
    let launch = |version: &str, config: &str| {
        let file = files.join(format!("{name}.{version}.toml"));
        write(&file, config);
        let mounts = vec![
            Mount::read_only(file, format!("/etc/apogee/{kind}.toml")),
            Mount::read_only(
                files.join("secret"),
                format!("{CREDENTIALS}/{}", credential.unwrap()),
            ),
            Mount::new_volume(state.join(own), format!("{STATE}/{own}")),
        ];
        Launch {
            command: command.split(' ').map(String::from).collect(),
            variables: vec![],
            mounts,
        }
    };
    let port = after(&config, "http = \"0.0.0.0:").trim_end_matches('"');
    Server {
        launch: launch("usual", &edited),
        after_recovery: launch("recovered", &edited.replace("# join = ", "join = ")),
        name,
        group: group.into(),
        state,
        readiness: (port.parse().unwrap(), "/readyz".into()),
    }
}

/// The rest of the line that starts with `start`.
fn after<'a>(file: &'a str, start: &str) -> &'a str {
    file.lines().find_map(|line| line.strip_prefix(start)).expect(start)
}
