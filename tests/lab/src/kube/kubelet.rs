//! Plays every kubelet: pods start when they say, and exit a while after they are told to.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::client::{Kube, name_of};
use crate::aws::{iso, wall_clock};

/// On a pod: the milliseconds that it takes to exit. Its grace period still ends it.
pub const EXIT_AFTER: &str = "lab/exit-after";
/// The same for the time from its binding until it is Ready. Without it, none.
pub const READY_AFTER: &str = "lab/ready-after";

#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub at: i64,
    /// Orders writes exactly, where times of arrival on two watches would not.
    pub version: u64,
}

#[derive(Default)]
pub struct Kubelets {
    /// Nodes whose kubelet does nothing.
    pub dead: Mutex<HashSet<String>>,
    /// Every Node that has registered.
    pub nodes: Mutex<HashSet<String>>,
    /// The first time of `cordoned <node>`, `excluded <node>`, and `terminating`, `exited` or `gone <namespace>/<pod>`.
    pub timeline: Mutex<HashMap<String, Moment>>,
}

impl Kubelets {
    fn note(&self, what: String, object: &Value) {
        let version = object["metadata"]["resourceVersion"]
            .as_str()
            .and_then(|text| text.parse().ok())
            .unwrap_or(0);
        self.timeline.lock().entry(what).or_insert(Moment {
            at: wall_clock(),
            version,
        });
    }
}

pub async fn run(kube: Kube, kubelets: Arc<Kubelets>) {
    let (mut nodes, noting) = (kube.watch("nodes"), kubelets.clone());
    tokio::spawn(async move {
        while let Some((node, _)) = nodes.next().await {
            noting.nodes.lock().insert(name_of(&node).to_owned());
            if node["spec"]["unschedulable"] == true {
                noting.note(format!("cordoned {}", name_of(&node)), &node);
            }
            if node["metadata"]["labels"]
                .get("node.kubernetes.io/exclude-from-external-load-balancers")
                .is_some()
            {
                noting.note(format!("excluded {}", name_of(&node)), &node);
            }
        }
    });
    let connections = Arc::new(tokio::sync::Semaphore::new(16));
    let (mut pods, mut handled) = (kube.watch("pods"), HashSet::new());
    while let Some((pod, gone)) = pods.next().await {
        let (meta, Some(node)) = (
            &pod["metadata"],
            pod["spec"]["nodeName"].as_str().map(str::to_owned),
        ) else {
            continue;
        };
        let namespace = meta["namespace"].as_str().unwrap_or_default();
        let (id, terminating) = (
            format!("{namespace}/{}", name_of(&pod)),
            gone || !meta["deletionTimestamp"].is_null(),
        );
        if terminating {
            kubelets.note(format!("terminating {id}"), &pod);
        }
        if gone {
            kubelets.note(format!("gone {id}"), &pod);
        }
        if gone
            || !(terminating || pod["status"]["phase"] == "Pending")
            || !handled.insert((meta["uid"].to_string(), terminating))
        {
            continue;
        }
        let (kube, kubelets, connections) = (
            kube.within(namespace),
            kubelets.clone(),
            connections.clone(),
        );
        tokio::spawn(async move {
            let (meta, path) = (&pod["metadata"], format!("pods/{}", name_of(&pod)));
            if terminating {
                let exit = meta["annotations"][EXIT_AFTER]
                    .as_str()
                    .and_then(|text| text.parse().ok())
                    .unwrap_or(100);
                tokio::time::sleep(Duration::from_millis(
                    exit.min(meta["deletionGracePeriodSeconds"].as_u64().unwrap_or(0) * 1000),
                ))
                .await;
            }
            if let (false, Some(delay)) = (terminating, meta["annotations"][READY_AFTER].as_str()) {
                tokio::time::sleep(Duration::from_millis(delay.parse().expect("milliseconds")))
                    .await;
            }
            let _connection = connections.acquire().await;
            if kubelets.dead.lock().contains(&node) {
                return;
            }
            let _ = if terminating {
                kubelets.note(format!("exited {id}"), &pod);
                kube.try_delete(
                    &path,
                    json!({"gracePeriodSeconds": 0, "preconditions": {"uid": meta["uid"]}}),
                )
                .await
            } else {
                let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": iso(wall_clock())});
                let address = format!("10.244.{}.{}", fastrand::u8(..), fastrand::u8(1..255));
                let status = json!({"phase": "Running", "podIP": address, "podIPs": [{"ip": address}], "conditions": [ready]});
                kube.try_patch(&format!("{path}/status"), json!({"status": status}))
                    .await
            };
        });
    }
}
