//! RBAC, the workload clusters, and what else acts on them.

use super::Findings;
use crate::agent::doctor::ClusterCheck;
use crate::k8s::api::{Api, Filter};
use crate::k8s::kinds;
use crate::k8s::management::Management;

/// The group, the resources and the verbs. Reads need no asking: the agent has just made them.
type Rights = &'static [(&'static str, &'static str, &'static str)];

const OWN: Rights = &[
    ("poolwarden.dev", "retirements", "create patch delete"),
    (
        "poolwarden.dev",
        "poolpolicies poolpolicies/status retirements/status",
        "patch",
    ),
    ("", "events", "create"),
];
const CLUSTER_API: Rights = &[
    ("", "secrets", "get list watch"),
    ("cluster.x-k8s.io", "machines", "create patch delete"),
    ("cluster.x-k8s.io", "machinepools", "get patch"),
    (
        "infrastructure.cluster.x-k8s.io",
        "awsmachines",
        "create patch delete",
    ),
    (
        "infrastructure.cluster.x-k8s.io",
        "awsmachines/status awsmachinepools awsmachinepools/status awsmanagedmachinepools",
        "patch",
    ),
];
const REMEDIATION: Rights = &[("cluster.x-k8s.io", "machines/status", "patch")];
const BUDGETS: Rights = &[("policy", "poddisruptionbudgets", "get list")];
const DAEMON_SETS: Rights = &[("apps", "daemonsets", "list watch")];
const SURGE: Rights = &[("", "pods", "patch"), ("apps", "deployments", "list watch")];
const STANDALONE: Rights = &[("", "configmaps", "create")];
const ELECTION: Rights = &[("coordination.k8s.io", "leases", "get create patch")];
const WORKLOAD: Rights = &[
    ("", "nodes", "get patch delete"),
    ("", "pods", "list watch delete"),
    ("", "pods/eviction", "create"),
    ("", "persistentvolumeclaims persistentvolumes", "get"),
];

async fn rights(
    api: &Api,
    whose: &str,
    wanted: &[Rights],
    namespace: Option<&str>,
    fails: bool,
    findings: &mut Findings,
) {
    let each = wanted
        .iter()
        .copied()
        .flatten()
        .flat_map(|(group, resources, verbs)| {
            resources.split(' ').flat_map(move |resource| {
                verbs.split(' ').map(move |verb| (verb, *group, resource))
            })
        });
    let asked = each.map(|(verb, group, resource)| async move {
        Ok((!api.may(verb, group, resource, namespace).await?)
            .then(|| format!("{verb} {resource}")))
    });
    let Some(answers) = findings.require(whose, futures::future::try_join_all(asked).await) else {
        return;
    };
    match answers.into_iter().flatten().collect::<Vec<_>>().join(", ") {
        missing if missing.is_empty() => {
            findings.ok(&format!("{whose}: RBAC allows what the agent does"))
        }
        missing => findings.note(
            fails,
            &format!("{whose}: RBAC denies {missing}"),
            "grant that, as the chart's roles do; run doctor with the agent's own account",
        ),
    }
}

pub async fn own_rights(management: &Management, own_namespace: &str, findings: &mut Findings) {
    let (api, share) = (&management.api, &management.share);
    rights(
        api,
        "this cluster",
        &[
            OWN,
            if share.standalone {
                STANDALONE
            } else {
                CLUSTER_API
            },
        ],
        share.namespace.as_deref(),
        true,
        findings,
    )
    .await;
    if !share.standalone {
        rights(
            api,
            "remediating a Machine again",
            &[REMEDIATION],
            share.namespace.as_deref(),
            false,
            findings,
        )
        .await;
    }
    rights(
        api,
        "leader election",
        &[ELECTION],
        Some(own_namespace),
        false,
        findings,
    )
    .await;
}

pub async fn workload(cluster: &ClusterCheck, standalone: bool, findings: &mut Findings) {
    let whose = format!("cluster {}", cluster.key);
    let is_current = cluster.workload.nodes.health.borrow().is_current();
    let (Ok(api), true) = (cluster.workload.api(), is_current) else {
        let why = cluster
            .workload
            .failure()
            .unwrap_or_else(|| "no answer".into());
        return findings.note(
            cluster.is_selected,
            &format!("{whose} cannot be reached: {why}"),
            "check its kubeconfig Secret and the network path to its API server",
        );
    };
    if !cluster.unprotected.is_empty() {
        let fix = if standalone {
            "give their instances the managed tag"
        } else {
            "select their pools, or their Machines with spec.machines, in a PoolPolicy"
        };
        findings.note(
            false,
            &format!(
                "{whose}: nothing protects {} Nodes",
                cluster.unprotected.len()
            ),
            &format!("{fix}:\n{}", cluster.unprotected.join("\n")),
        );
    }
    if !cluster.is_selected {
        return;
    }
    rights(&api, &whose, &[WORKLOAD], None, true, findings).await;
    let budgets = format!("{whose}: seeing which pods and nodes a budget blocks");
    rights(&api, &budgets, &[BUDGETS], None, false, findings).await;
    let daemons = format!("{whose}: evicting the pods of a DaemonSet that is gone");
    rights(&api, &daemons, &[DAEMON_SETS], None, false, findings).await;
    if cluster.surges {
        let surge = format!("{whose}: starting a pod's successor before its eviction");
        rights(&api, &surge, &[SURGE], None, false, findings).await;
    }
    for label in ["app.kubernetes.io/name", "k8s-app"] {
        let filter = Filter {
            labels: Some(format!("{label}=aws-node-termination-handler")),
            ..Filter::default()
        };
        if let Some(pod) = api
            .list(kinds::POD, &filter)
            .await
            .unwrap_or_default()
            .first()
            .map(|pod| pod.meta())
        {
            // As a DaemonSet it reads instance metadata, and completes no hook.
            let completes_hooks = pod.controller_kind.as_deref() != Some("DaemonSet");
            let harm = if completes_hooks {
                "can complete the same hook before the drain has ended"
            } else {
                "drains the same nodes"
            };
            return findings.note(
                completes_hooks,
                &format!(
                    "{whose}: aws-node-termination-handler (pod {}) {harm}",
                    pod.key
                ),
                "scale it to zero or uninstall it",
            );
        }
    }
}
