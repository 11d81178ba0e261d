//! `poolwarden doctor`: runs the agent dry, and asks AWS and Kubernetes what it would be allowed to do.

mod aws;
mod clusters;
mod pools;
mod queues;

use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;

use super::connect::{self, Connection};
use super::flags::Reach;
use super::output;
use crate::agent::Agent;
use crate::agent::doctor::snapshot;
use crate::k8s::kubeconfig::Choice;
use crate::k8s::management::Management;
use crate::k8s::presence::Lookout;
use crate::model::failure::Fallible;
use crate::model::ids::Key;
use crate::model::text::line;

const PATIENCE: Duration = Duration::from_secs(25);

#[derive(Default)]
struct Findings {
    failures: usize,
    warnings: usize,
}

impl Findings {
    /// Output that cannot be written fails the command at its last line.
    fn show(&self, label: &str, text: &str) {
        let _ = output::say(format!("{label} {}", line(text, 2000)));
    }

    fn ok(&mut self, what: &str) {
        self.show("ok   ", what);
    }

    fn note(&mut self, fails: bool, what: &str, fix: &str) {
        if fails {
            self.failures += 1;
        } else {
            self.warnings += 1;
        }
        self.show(if fails { "FAIL " } else { "warn " }, what);
        for (index, text) in fix.lines().enumerate() {
            self.show(
                if index == 0 {
                    "      fix:"
                } else {
                    "          "
                },
                text,
            );
        }
    }

    /// Notes a failure, and gives what did not fail.
    fn require<T>(&mut self, what: &str, result: Fallible<T>) -> Option<T> {
        if let Err(failure) = &result {
            let fix = failure
                .fix
                .as_deref()
                .unwrap_or("check the address, the network and the credentials");
            self.note(true, &format!("{what}: {}", failure.problem), fix);
        }
        result.ok()
    }
}

pub async fn doctor(cluster: &Choice, reach: Reach) -> anyhow::Result<()> {
    let mut findings = Findings::default();
    examine(cluster, &reach, &mut findings).await;
    output::say(format!(
        "\n{} failed, {} to consider",
        findings.failures, findings.warnings
    ))?;
    ensure!(
        findings.failures == 0,
        "{} checks failed",
        findings.failures
    );
    Ok(())
}

async fn examine(cluster: &Choice, reach: &Reach, findings: &mut Findings) -> Option<()> {
    let connection = findings.require(
        "Kubernetes",
        connect::kubernetes(cluster, &reach.nth, true).await,
    )?;
    let opened = async {
        let management = Management::open(connection.api.clone(), connection.share(reach)).await?;
        management.listed().await?;
        connection.check_crds().await.map(|()| management)
    };
    let management = findings
        .require("Kubernetes", opened.await)
        .inspect(|_| findings.ok("the CRDs are installed and can be read"));
    if let Some(management) = &management {
        clusters::own_rights(management, &connection.own_namespace, findings).await;
    }
    let sdk = findings.require("AWS", connection.aws(reach).await)?;
    let snapshot = match management {
        Some(management) => {
            let agent = Agent::start(
                connection.config(reach, Duration::from_secs(3600)),
                management,
                sdk.clone(),
                Arc::default(),
            );
            agent.lead(Vec::new());
            Some((snapshot(&agent.state, PATIENCE).await, agent))
        }
        None => None,
    };
    let has_direct_hooks = snapshot
        .iter()
        .any(|(snapshot, _)| snapshot.pools.iter().any(|pool| pool.has_direct_hook));
    queues::check(reach, &sdk.config, has_direct_hooks, findings).await;
    let (snapshot, _agent) = snapshot?;
    let api = connection.api.clone();
    let namespace = reach
        .namespace
        .as_ref()
        .filter(|_| reach.standalone && reach.nth.pod_namespace.is_none());
    let lease = Key::new(
        namespace.unwrap_or(&connection.own_namespace),
        &reach.lease_name,
    );
    let prober = findings.require(
        "AWS",
        Connection {
            api: connection.api.unfenced(),
            ..connection
        }
        .aws(reach)
        .await,
    )?;
    aws::permissions(
        prober.as_ref(),
        &snapshot.accounts,
        reach.standalone,
        findings,
    )
    .await;
    aws::launch_rights(prober.as_ref(), &snapshot.pools, findings).await;
    let mut lookout = Lookout::new(&api);
    pools::policies(&snapshot.policies, &mut lookout, findings).await;
    pools::pools(&snapshot.pools, &mut lookout, &lease, findings).await;
    for cluster in &snapshot.clusters {
        clusters::workload(cluster, reach.standalone, findings).await;
    }
    Some(())
}
