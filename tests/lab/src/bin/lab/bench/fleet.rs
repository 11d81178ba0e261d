//! The cluster that a measurement runs in.

use std::time::Duration;

use futures::StreamExt;
use lab::agent::Agent;
use lab::aws::{Hook, Place, TERMINATING};
use lab::kube::{ControlPlane, Options};
use lab::slow_link::SlowLink;
use lab::standalone::MANAGED_TAG;
use lab::{CLUSTER, DRAIN_HOOK, Lab, until_within};
use serde_json::{Value, json};

use super::contender::Mode;

pub const PATIENCE: Duration = Duration::from_secs(900);
const ROUND_TRIP: Duration = Duration::from_millis(50);
/// An instance takes about this long to shut down.
const SHUTDOWN_MILLIS: i64 = 30_000;

/// What lies between the handler and both AWS and the API server.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Link {
    Direct,
    Slow,
}

/// A lab on a control plane of its own, set up for one mode.
pub struct Fleet {
    pub lab: Lab,
    pub mode: Mode,
    slow_link: Option<SlowLink>,
}

impl Fleet {
    pub async fn new(mode: Mode, options: Options) -> Self {
        let options = Options {
            audit: false,
            ..options
        };
        let mut lab = Lab::on(ControlPlane::start(options).await).await;
        if mode == Mode::Standalone {
            lab = lab.as_nth().await;
            lab.allow(&["shared", "optional"]);
        }
        lab.aws
            .change(|world| world.shutdown_time = Some(SHUTDOWN_MILLIS));
        Self {
            lab,
            mode,
            slow_link: None,
        }
    }

    /// A group of Spot instances with a launch template and a drain hook, and under Cluster API its pool.
    pub async fn add_pool(&self, name: &str, size: usize) {
        let lab = &self.lab;
        let data = lab.capa_data(Some(&format!("{name}-bootstrap")), json!({}));
        lab.aws.change(|world| {
            let template = json!({"LaunchTemplateName": name, "LaunchTemplateData": data});
            let made = world.call("ec2", "CreateLaunchTemplate", template);
            let id = &made["launchTemplate"]["launchTemplateId"];
            let group = world.add_group(Place::default(), name, CLUSTER, size);
            let template = json!({"LaunchTemplateId": id, "Version": "$Latest"});
            group.settings.insert("LaunchTemplate".into(), template);
            group.tags.insert(MANAGED_TAG.into(), "true".into());
            group.propagated_tags.insert(MANAGED_TAG.into());
            group.spot = true;
            let hook = Hook::new(TERMINATING, 900, "CONTINUE");
            group.hooks.insert(DRAIN_HOOK.into(), hook);
        });
        if self.mode == Mode::ClusterApi {
            let spec = json!({"refreshPreferences": {"disable": true}});
            lab.pool_objects(CLUSTER, "AWSMachinePool", name, size, spec)
                .await;
        }
    }

    pub async fn run_pods(&self, pods: impl Iterator<Item = Value>) {
        let kube = &self.lab.kube;
        futures::stream::iter(pods)
            .for_each_concurrent(8, async |pod| drop(kube.apply(pod).await))
            .await;
        until_within(PATIENCE, "every pod runs", async || {
            let pending = kube.list("pods?fieldSelector=status.phase=Pending").await;
            pending.is_empty()
        })
        .await;
    }

    /// For handlers that start from now on.
    pub async fn slow_down(&mut self) {
        let link = SlowLink::to(self.lab.plane.port, ROUND_TRIP).await;
        self.lab.point_agent_at(link.port).await;
        self.lab.point_cluster_at(link.port).await;
        self.lab.aws.change(|world| world.round_trip = ROUND_TRIP);
        self.slow_link = Some(link);
    }

    /// Where a handler finds the API server.
    pub fn port(&self) -> u16 {
        let slow = self.slow_link.as_ref();
        slow.map_or(self.lab.plane.port, |link| link.port)
    }

    pub fn spawn_agent(&self, flags: &[&str]) -> Agent {
        let lab = &self.lab;
        lab.spawn(match self.mode {
            Mode::ClusterApi => lab.command(&[&["run"], flags].concat()),
            Mode::Standalone => lab.nth_command(&[&["run", "--standalone"], flags].concat(), &[]),
        })
    }
}
