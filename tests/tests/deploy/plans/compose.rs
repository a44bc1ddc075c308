//! The containers of `docker compose config`.

use std::path::Path;

use apogeemq_tests::Program;
use serde_json::Value;

use super::{Launch, Mount, Plan, SECRET, STOP_SECONDS, Server, Tls, issue_certificate};
use crate::{items, shipped, text, write};

pub fn compose(tls: Tls) -> Plan {
    let folder = tempfile::tempdir().unwrap();
    let copy = Program::tool("cp").arg("-r").args(["compose", "config"].map(shipped));
    copy.arg(folder.path()).run().assert_success();
    let home = folder.path().join("compose");
    write(home.join("secrets/cluster-secret"), SECRET);

    let [project, recovered] = ["", "ns1:9876,ns2:9876,ns3:9876"].map(|join| {
        let mut config = Program::tool("docker-compose").args(["-f", "compose.yaml"]);
        if tls == Tls::On {
            config = config.args(["-f", "compose.tls.yaml"]);
        }
        let config = config.args(["--profile", "tools", "config", "--format", "json"]);
        config.env("APOGEE_JOIN", join).current_dir(&home).run().assert_success().json()
    });
    let services = project["services"].as_object().unwrap();

    let servers = services.iter().filter(|(_, service)| service["profiles"].is_null());
    let servers = Vec::from_iter(servers.map(|(name, service)| {
        assert_eq!(service["stop_grace_period"], format!("{}m0s", STOP_SECONDS / 60));
        assert!(service["depends_on"].is_null(), "servers get ready only together");
        let url = text(items(&service["healthcheck"]["test"]).last().unwrap());
        let (port, path) = url.strip_prefix("http://127.0.0.1:").unwrap().split_once('/').unwrap();
        let usual = launch(&project, service, folder.path());
        Server {
            name: name.clone(),
            group: name.rsplit_once('-').map_or("nameserver", |(set, _)| set).into(),
            after_recovery: launch(&recovered, &recovered["services"][name], folder.path()),
            state: usual.state(),
            launch: usual,
            readiness: (port.parse().unwrap(), format!("/{path}")),
        }
    }));
    let tls = (tls == Tls::On).then(|| home.join("secrets/tls"));
    if let Some(tls) = &tls {
        issue_certificate(tls, servers.iter().map(|server| server.name.clone()).collect());
    }
    Plan {
        servers,
        command_line: launch(&project, &services["apogee"], folder.path()),
        nameservers: text(&services["apogee"]["environment"]["APOGEE_NAMESERVERS"]),
        tls,
        _folder: folder,
    }
}

fn launch(project: &Value, service: &Value, volumes: &Path) -> Launch {
    let mut mounts = Vec::new();
    for kind in ["configs", "secrets"] {
        mounts.extend(items(&service[kind]).map(|used| {
            let file = &project[kind][text(&used["source"])]["file"];
            Mount::read_only(text(file), text(&used["target"]))
        }));
    }
    mounts.extend(items(&service["volumes"]).map(|volume| {
        let (source, target) = (text(&volume["source"]), text(&volume["target"]));
        if volume["type"] == "volume" {
            Mount::new_volume(volumes.join(source), target)
        } else {
            Mount::read_only(source, target)
        }
    }));
    let variables = service["environment"].as_object().unwrap();
    Launch {
        command: items(&service["entrypoint"])
            .chain(items(&service["command"]))
            .map(text)
            .collect(),
        variables: variables.iter().map(|(name, value)| (name.clone(), text(value))).collect(),
        mounts,
    }
}
