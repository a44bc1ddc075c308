//! What the Helm chart asks of Kubernetes, and what it refuses.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use apogeemq_tests::{Output, Program};
use serde_json::{Value, json};

use crate::plans::helm::{of_kind, template};
use crate::{items, text, write, yaml_documents};

fn objects(output: Output) -> Vec<Value> {
    yaml_documents(output.assert_success().stdout_text())
}

fn selects(selector: &Value, set: &Value) -> bool {
    let labels = &set["spec"]["template"]["metadata"]["labels"];
    selector.as_object().unwrap().iter().all(|(name, value)| labels[name] == *value)
}

#[test]
#[ignore = "tests/deploy/hosts.sh runs it"]
fn nothing_that_a_new_cluster_needs_waits_for_readiness() {
    let objects = objects(template().run());
    let service = of_kind(&objects, "Service").next().unwrap();
    assert_eq!(service["spec"]["publishNotReadyAddresses"], true);
    let sets = Vec::from_iter(of_kind(&objects, "StatefulSet"));
    assert_eq!(sets.len(), 3);
    for &set in &sets {
        assert_eq!(set["spec"]["serviceName"], service["metadata"]["name"]);
        assert!(selects(&service["spec"]["selector"], set));
        assert_eq!(set["spec"]["podManagementPolicy"], "Parallel");
        let pod = &set["spec"]["template"]["spec"];
        assert_eq!(pod["containers"][0]["livenessProbe"]["httpGet"]["path"], "/healthz");
        assert!(pod["containers"][0]["startupProbe"].is_null());

        let selects_only_it = |selector: &Value| {
            sets.iter().all(|&other| selects(&selector["matchLabels"], other) == (other == set))
        };
        let mut budgets = of_kind(&objects, "PodDisruptionBudget").map(|budget| &budget["spec"]);
        let budget = budgets.find(|budget| selects_only_it(&budget["selector"])).unwrap();
        assert_eq!(budget["maxUnavailable"], 1);
        assert_eq!(budget["unhealthyPodEvictionPolicy"], "AlwaysAllow");
        assert!(items(&pod["topologySpreadConstraints"]).any(|spread| {
            spread["topologyKey"] == "topology.kubernetes.io/zone"
                && selects_only_it(&spread["labelSelector"])
        }));
    }
}

#[test]
#[ignore = "tests/deploy/hosts.sh runs it"]
fn pods_restart_for_a_changed_setting_and_not_for_a_new_set_or_replica() {
    let first_set = |values: &str| {
        let objects = objects(template().args(["--set", values]).run());
        of_kind(&objects, "StatefulSet").next().unwrap()["spec"]["template"].clone()
    };
    let before = first_set("broker.replicas=3");
    assert_eq!(before, first_set("broker.replicas=4,broker.sets={broker-a,broker-b,broker-c}"));
    assert_ne!(before, first_set("broker.settings.retention=7d"));
}

#[test]
#[ignore = "tests/deploy/hosts.sh runs it"]
fn pods_in_maintenance_keep_their_volumes_and_login_and_run_no_server() {
    let pods = |values: &str| {
        let objects = objects(template().args(["--set", values]).run());
        let sets = of_kind(&objects, "StatefulSet");
        Vec::from_iter(sets.map(|set| set["spec"]["template"]["spec"].clone()))
    };
    let usual = pods("maintenance.backups.nfs.server=nas");
    let idle = pods("maintenance.backups.nfs.server=nas,maintenance.groups={nameserver,broker-a}");
    assert_eq!(usual[1], idle[1], "broker-b is left alone");
    for index in [0, 2] {
        let (usual, pod) = (&usual[index]["containers"][0], &idle[index]);
        let idle = &pod["containers"][0];
        assert_eq!(idle["command"], json!(["sleep", "infinity"]));
        assert!(idle["livenessProbe"].is_null() && idle["readinessProbe"].is_null());
        assert_eq!(idle["env"], usual["env"]);
        let backups = json!({"name": "backups", "mountPath": "/backups", "readOnly": true});
        assert!(items(&idle["volumeMounts"]).eq(items(&usual["volumeMounts"]).chain([&backups])));
        assert_eq!(pod["volumes"][0], json!({"name": "backups", "nfs": {"server": "nas"}}));
    }
}

#[test]
#[ignore = "tests/deploy/hosts.sh runs it"]
fn values_that_cannot_work_are_refused() {
    for (values, reason) in [
        ("image.repository=", "set image.repository"),
        ("broker.replicas=1", "no send could get SEND_OK"),
        ("broker.settings.id=1", "broker.settings.id is set by the chart"),
        ("broker.sets={Broker_A}", "sets"),
        ("broker.sets={a-name-that-leaves-no-room-for-the-revision-of-a-pod}", "too long"),
        ("broker.replica=3", "replica"),
        ("nameserver.replicas=2", "replicas"),
        ("maintenance.groups={nameservers}", "neither nameserver nor"),
    ] {
        template().args(["--set", values]).run().assert_exit(1).assert_stderr(reason);
    }
}

#[test]
#[ignore = "tests/deploy/hosts.sh runs it"]
fn an_upgrade_keeps_the_secret_and_the_nameservers() {
    let secret = |objects: &[Value]| of_kind(objects, "Secret").next().unwrap()["data"].clone();
    let installed = objects(against(vec![], template()));
    assert_ne!(secret(&installed), secret(&objects(against(vec![], template()))));
    assert_eq!(secret(&installed), secret(&objects(against(installed.clone(), template()))));
    let grown = template().args(["--set", "nameserver.replicas=5"]);
    against(installed, grown).assert_exit(1).assert_stderr("the cluster has 3 nameservers");
}

/// Runs `helm` with a stand-in for a Kubernetes API that has these objects.
fn against(objects: Vec<Value>, helm: Program) -> Output {
    let (listener, folder) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), tempfile::tempdir().unwrap());
    let config = json!({
        "clusters": [{"name": "it", "cluster": {"server": format!("http://{}", listener.local_addr().unwrap())}}],
        "contexts": [{"name": "it", "context": {"cluster": "it"}}],
        "current-context": "it",
    });
    write(folder.path().join("config"), config.to_string());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
            let Some(path) = head.first().and_then(|line| line.split([' ', '?']).nth(1)) else {
                continue;
            };
            let (status, body) = match answer(&objects, path) {
                Some(body) => (200, body),
                None => (
                    404,
                    json!({"apiVersion": "v1", "kind": "Status", "reason": "NotFound", "code": 404}),
                ),
            };
            let headers = "content-type: application/json\r\nconnection: close";
            let _ = write!(stream, "HTTP/1.1 {status} \r\n{headers}\r\n\r\n{body}");
        }
    });
    let helm = helm.env("KUBECACHEDIR", folder.path()).args([
        "--dry-run=server",
        "--is-upgrade",
        "--disable-openapi-validation",
    ]);
    helm.arg("--kubeconfig").arg(folder.path().join("config")).run()
}

fn answer(objects: &[Value], path: &str) -> Option<Value> {
    let plural = |kind: &str| kind.to_lowercase() + "s";
    let resources = |version, kinds: &[&str]| {
        let resource =
            |kind: &&str| json!({"name": plural(kind), "kind": kind, "namespaced": true});
        json!({"groupVersion": version, "resources": Vec::from_iter(kinds.iter().map(resource))})
    };
    let group = |name: &str| json!({"name": name, "versions": [{"groupVersion": format!("{name}/v1"), "version": "v1"}]});
    match path {
        "/version" => Some(json!({"major": "1", "minor": "33", "gitVersion": "v1.33.0"})),
        "/api" => Some(json!({"versions": ["v1"]})),
        "/apis" => Some(json!({"groups": [group("apps"), group("policy")]})),
        "/api/v1" => Some(resources("v1", &["ConfigMap", "Secret", "Service"])),
        "/apis/apps/v1" => Some(resources("apps/v1", &["StatefulSet"])),
        "/apis/policy/v1" => Some(resources("policy/v1", &["PodDisruptionBudget"])),
        _ => {
            let is_asked = |object: &&Value| {
                let (kind, name) =
                    (plural(&text(&object["kind"])), text(&object["metadata"]["name"]));
                path.ends_with(&format!("/namespaces/shop/{kind}/{name}"))
            };
            objects.iter().find(is_asked).cloned()
        }
    }
}
