//! Two replicas retire nodes in waves, each wave under another fault.

use futures::StreamExt;
use serde_json::json;

use crate::agent::{Agent, KEY};
use crate::aws::{Effect, Fault, Principal, TERMINATING, wall_clock};
use crate::process::Signal;
use crate::proxy::{Link, Proxy};
use crate::{Host, Lab, until_within};

const PATIENCE: std::time::Duration = std::time::Duration::from_secs(240);
/// A retirement is a chain of calls that each get through one time in ten, so the slowest of a wave can be very slow.
const THROTTLED_PATIENCE: std::time::Duration = std::time::Duration::from_secs(900);
/// How long an outage lasts: past a leader's term, and short of the hook's timeout.
const OUTAGE: std::time::Duration = std::time::Duration::from_secs(12);
const BYSTANDERS: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    Kill,
    Freeze,
    ManagementDown,
    WorkloadDown,
    ManagementHung,
    WorkloadHung,
    AwsHung,
    TokenExpired,
    CredentialsExpired,
    Throttling,
    PartialBatches,
}

pub const EVERY_TROUBLE: [Trouble; 11] = {
    use Trouble::*;
    [
        Kill,
        Freeze,
        ManagementDown,
        WorkloadDown,
        ManagementHung,
        WorkloadHung,
        AwsHung,
        TokenExpired,
        CredentialsExpired,
        Throttling,
        PartialBatches,
    ]
};

#[derive(Debug, Default, PartialEq)]
pub struct Damage {
    pub hooks_lost: usize,
    pub early_completions: usize,
    pub wrong_terminations: usize,
}

pub struct Chaos {
    lab: Lab,
    management: Proxy,
    workload: Proxy,
    replicas: Vec<Agent>,
    bystanders: Vec<Host>,
    wave: usize,
    pub retired: Vec<Host>,
    ordered: Vec<String>,
}

impl Chaos {
    pub async fn start(lab: Lab, wave: usize) -> Self {
        let (management, workload) = (lab.management_proxy().await, lab.workload_proxy().await);
        let hook = json!({"name": "poolwarden-short", "lifecycleTransition": TERMINATING, "heartbeatTimeout": "2m", "defaultResult": "CONTINUE"});
        let hosts = lab
            .pool(
                "web",
                wave + BYSTANDERS,
                json!({"lifecycleHooks": [hook], "awsLaunchTemplate": {"spotMarketOptions": {}}}),
            )
            .await;
        lab.policy(json!({})).await;
        let bystanders = hosts[..BYSTANDERS].to_vec();
        let mut chaos = Self {
            lab,
            management,
            workload,
            replicas: Vec::new(),
            bystanders,
            wave,
            retired: Vec::new(),
            ordered: Vec::new(),
        };
        chaos.restart_the_dead().await;
        chaos.lab.settled(&hosts).await;
        for host in &chaos.bystanders {
            chaos.lab.pod(&host.id, host, json!({})).await;
        }
        chaos
    }

    /// As a Deployment would.
    async fn restart_the_dead(&mut self) {
        self.replicas
            .retain_mut(|agent| agent.process.exit_status().is_none());
        while self.replicas.len() < 2 {
            self.replicas.push(
                self.lab
                    .agent_with(&["--leader-elect", "--resync-period=20s"])
                    .await,
            );
        }
    }

    async fn leader(&self) -> usize {
        let mut leader = None;
        until_within(PATIENCE, "a replica leads", async || {
            for (index, agent) in self.replicas.iter().enumerate() {
                let leads = agent.metric("leader", &[]).await == 1.0;
                if leads && leader.is_none() {
                    leader = Some(index);
                }
            }
            leader.is_some()
        })
        .await;
        leader.unwrap_or_default()
    }

    pub async fn wave(&mut self, trouble: Trouble) {
        self.restart_the_dead().await;
        let (leader, lab) = (self.leader().await, &self.lab);
        let victims = lab
            .joined("web", self.wave + BYSTANDERS)
            .await
            .split_off(BYSTANDERS);
        let exit = || json!({"metadata": {"annotations": {crate::kube::EXIT_AFTER: fastrand::u32(100..2500).to_string()}}});
        futures::stream::iter(&victims)
            .for_each_concurrent(8, |host| lab.pod(&host.id, host, exit()))
            .await;
        for (index, host) in victims.iter().enumerate() {
            if index % 4 < 2 {
                self.ordered.push(host.id.clone());
            }
            match index % 4 {
                0 => lab.warn(host),
                1 => drop(
                    lab.kube
                        .apply(json!({"kind": "Retirement", "metadata": {"name": host.id}}))
                        .await,
                ),
                _ => lab
                    .aws
                    .change(|world| world.set_lifecycle(&host.id, "Terminating")),
            }
        }
        // So that the fault meets each step of a retirement in some wave.
        tokio::time::sleep(std::time::Duration::from_millis(fastrand::u64(..1200))).await;
        self.strike(trouble, leader).await;
        let lab = &self.lab;
        let patience = match trouble {
            Trouble::Throttling => THROTTLED_PATIENCE,
            _ => PATIENCE,
        };
        for host in &victims {
            until_within(
                patience,
                &format!("{} has left under {trouble:?}", host.id),
                async || lab.aws.read(|world| world.ending(&host.id)).is_some(),
            )
            .await;
        }
        lab.aws.change(|world| {
            (
                world.faults.clear(),
                world.fail_batch_entries = 0.0,
                world.repeat_events = 0.0,
            )
        });
        for host in &victims {
            lab.removed(host).await;
        }
        self.retired.extend(victims);
    }

    async fn strike(&mut self, trouble: Trouble, leader: usize) {
        let lab = &self.lab;
        let fault = |fault| lab.aws.change(|world| world.faults.push(fault));
        match trouble {
            Trouble::Kill => return drop(self.replicas.remove(leader)),
            Trouble::Freeze => {
                self.replicas[leader].process.signal(Signal::STOP);
                until_within(PATIENCE, "the standby leads", async || {
                    self.replicas[1 - leader].metric("leader", &[]).await == 1.0
                })
                .await;
                self.replicas[leader].stop(Signal::CONT).await;
                return;
            }
            Trouble::Throttling => {
                return fault(Fault {
                    share: 0.9,
                    ..Fault::new("autoscaling", Effect::Throttle)
                });
            }
            Trouble::PartialBatches => {
                return lab
                    .aws
                    .change(|world| (world.fail_batch_entries, world.repeat_events) = (0.5, 0.5));
            }
            Trouble::ManagementDown => self.management.set(Link::Down),
            Trouble::WorkloadDown => self.workload.set(Link::Down),
            Trouble::ManagementHung => self.management.set(Link::Hung),
            Trouble::WorkloadHung => self.workload.set(Link::Hung),
            Trouble::AwsHung => fault(Fault::new("*", Effect::Hang)),
            Trouble::TokenExpired => {
                lab.kube
                    .within(&lab.accounts_namespace())
                    .delete("serviceaccounts/workload")
                    .await
            }
            Trouble::CredentialsExpired => {
                let expired = Principal {
                    account: crate::aws::ACCOUNT.into(),
                    role: None,
                    expires: Some(wall_clock()),
                };
                lab.aws
                    .change(|world| world.principals.insert(KEY.into(), expired));
            }
        }
        tokio::time::sleep(OUTAGE).await;
        self.management.set(Link::Up);
        self.workload.set(Link::Up);
        lab.aws.change(|world| {
            world.faults.clear();
            world.principals.clear();
        });
        lab.point_cluster_at(self.workload.port).await;
    }

    pub async fn damage(&self) -> Damage {
        let (lab, mut damage) = (&self.lab, Damage::default());
        for host in &self.retired {
            let ending = lab
                .aws
                .read(|world| world.ending(&host.id))
                .expect("it has left");
            damage.hooks_lost += usize::from(ending.timed_out);
            damage.early_completions += usize::from(
                !ending.timed_out
                    && lab
                        .moment("exited", &host.id)
                        .is_none_or(|exited| exited.at > ending.at),
            );
        }
        let terminations = lab.aws_calls("TerminateInstanceInAutoScalingGroup");
        damage.wrong_terminations = terminations
            .iter()
            .filter(|call| {
                !self
                    .ordered
                    .iter()
                    .any(|id| call.params["InstanceId"] == *id)
            })
            .count();
        for host in &self.bystanders {
            damage.wrong_terminations += usize::from(
                !lab.is_untouched(&host.id).await
                    || lab.node(host).await.is_null()
                    || lab.machine(host).await.is_null(),
            );
        }
        damage
    }
}
