//! The pods of `helm template`.

use std::path::Path;

use apogeemq_tests::Program;
use serde_json::Value;

use super::{Launch, Mount, Plan, STOP_SECONDS, Server, Tls, issue_certificate};
use crate::{items, shipped, text, write, yaml_documents};

/// `helm template` for the release `mq` in the namespace `shop`.
pub fn template() -> Program {
    let release = Program::tool("helm").args(["template", "mq"]).arg(shipped("helm/apogeemq"));
    release.args(["--namespace", "shop", "--set", "image.repository=apogeemq"])
}

pub fn of_kind<'a>(objects: &'a [Value], kind: &'a str) -> impl Iterator<Item = &'a Value> {
    objects.iter().filter(move |object| object["kind"] == kind)
}

pub fn helm(tls: Tls) -> Plan {
    let folder = tempfile::tempdir().unwrap();
    let files = folder.path();
    let tls = (tls == Tls::On).then(|| files.join("secret/certificate"));
    if let Some(tls) = &tls {
        issue_certificate(tls, vec!["*.mq.shop.svc.cluster.local".into()]);
    }
    let render = |values: &str, maps: &str| {
        let secure = tls.iter().map(|_| "--set=tls.existingSecret=certificate,tls.mode=mutual");
        let output = template().args(["--set", values]).args(secure).run();
        let objects = yaml_documents(output.assert_success().stdout_text());
        for (kind, subfolder) in [("ConfigMap", maps), ("Secret", "secret")] {
            for object in of_kind(&objects, kind) {
                let folder = files.join(subfolder).join(text(&object["metadata"]["name"]));
                for (key, value) in object["data"].as_object().unwrap() {
                    let data = if kind == "Secret" { decode(value) } else { text(value).into() };
                    write(folder.join(key), data);
                }
            }
        }
        objects
    };
    let recovered = render("nameserver.join=true", "recovered");
    let objects = render("nameserver.join=false", "usual");

    let mut servers = Vec::new();
    for (set, recovered) in of_kind(&objects, "StatefulSet").zip(of_kind(&recovered, "StatefulSet"))
    {
        let (spec, pod) = (&set["spec"], &set["spec"]["template"]);
        assert_eq!(pod["spec"]["terminationGracePeriodSeconds"], STOP_SECONDS);
        let container = &pod["spec"]["containers"][0];
        let probe = &container["readinessProbe"]["httpGet"];
        let port = items(&container["ports"]).find(|port| port["name"] == probe["port"]).unwrap();
        let first = spec["ordinals"]["start"].as_u64().unwrap_or(0);
        for ordinal in first..first + spec["replicas"].as_u64().unwrap() {
            let name = format!("{}-{ordinal}", text(&set["metadata"]["name"]));
            let usual = launch(spec, &name, files, "usual");
            servers.push(Server {
                name: format!("{name}.{}.shop.svc.cluster.local", text(&spec["serviceName"])),
                group: text(&pod["metadata"]["labels"]["apogeemq/group"]),
                after_recovery: launch(&recovered["spec"], &name, files, "recovered"),
                state: usual.state(),
                launch: usual,
                readiness: (
                    port["containerPort"].to_string().parse().unwrap(),
                    text(&probe["path"]),
                ),
            });
        }
    }
    let nameserver = servers.iter().find(|server| server.group == "nameserver").unwrap();
    let command_line = Launch { command: vec!["apogee".into()], ..nameserver.launch.clone() };
    let listed = command_line.variables.iter().find(|(name, _)| name == "APOGEE_NAMESERVERS");
    Plan { nameservers: listed.unwrap().1.clone(), servers, command_line, tls, _folder: folder }
}

/// The ConfigMaps are in the subfolder `maps` of `files`.
fn launch(set: &Value, pod_name: &str, files: &Path, maps: &str) -> Launch {
    let pod = &set["template"]["spec"];
    let container = &pod["containers"][0];
    let variables = Vec::from_iter(items(&container["env"]).map(|variable| {
        let is_name = variable["valueFrom"]["fieldRef"]["fieldPath"] == "metadata.name";
        (text(&variable["name"]), if is_name { pod_name.into() } else { text(&variable["value"]) })
    }));
    let expand = |word| {
        let replace =
            |word: String, (name, value): &(_, String)| word.replace(&format!("$({name})"), value);
        variables.iter().fold(text(word), replace)
    };
    let mounts = items(&container["volumeMounts"]).map(|mount| {
        let (name, target) = (&mount["name"], text(&mount["mountPath"]));
        if items(&set["volumeClaimTemplates"]).any(|claim| claim["metadata"]["name"] == *name) {
            return Mount::new_volume(files.join(pod_name), target);
        }
        let volume = items(&pod["volumes"]).find(|volume| volume["name"] == *name).unwrap();
        let source = match &volume["configMap"] {
            Value::Null => files.join("secret").join(text(&volume["secret"]["secretName"])),
            map => files.join(maps).join(text(&map["name"])),
        };
        Mount::read_only(source, target)
    });
    let command = items(&container["command"]).map(expand).collect();
    Launch { command, mounts: mounts.collect(), variables }
}

fn decode(base64: &Value) -> Vec<u8> {
    Program::tool("base64").arg("-d").stdin(text(base64)).run().assert_success().stdout.clone()
}
