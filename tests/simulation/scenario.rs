//! One seed's story: a quiet start, a storm of changes and faults, then calm, and at last the policy's deletion.

use std::collections::BTreeMap;
use std::sync::Arc;

use lab::QUEUE;
use lab::aws::{Hook, LAUNCHING, Place, TERMINATING, World};
use poolwarden::internals::Clock;
use poolwarden::internals::names::{RESTARTED_AT, capa};
use serde_json::{Value, json};
use tokio::sync::Notify;

use crate::faults::Faults;
use crate::promises::Tally;
use crate::store::{NAMESPACE, Store, text};

pub const STEP: i64 = 500;
pub const DRAIN_TIMEOUT: i64 = 90_000;
pub const OUR_HOOK: &str = "poolwarden-drain";
const START: i64 = 1_800_000_000_000;
const WARM_UP: i64 = 30_000;
/// Most are short, because many beginnings find more than one long story.
const STORMS: [i64; 8] = [
    10_000, 10_000, 15_000, 15_000, 20_000, 30_000, 60_000, 140_000,
];
const MOST_TO_CONVERGE: i64 = 1_200_000;
/// Longer than a resync period.
const QUIET: i64 = 70_000;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Act {
    #[default]
    WarmUp,
    Storm,
    Calm,
    Release,
    Over,
}

#[derive(Default)]
pub struct Sim {
    pub aws: World,
    pub kube: Store,
    pub random: fastrand::Rng,
    pub faults: Faults,
    pub clock: Option<Clock>,
    pub arrivals: Arc<Notify>,
    /// When each instance registers its Node.
    pub joins: BTreeMap<String, i64>,
    pub budgets_hold: bool,
    pub paused: bool,
    pub full: bool,
    pub holds: bool,
    /// Instances with a true reason to be drained, since when; those that may also be terminated; and those with a Spot warning.
    pub leaving: BTreeMap<String, i64>,
    pub doomed: BTreeMap<String, i64>,
    pub reclaims: BTreeMap<String, i64>,
    /// How many changes have called for a rollout.
    pub changes: usize,
    pub image: String,
    pub broken: Option<String>,
    pub tally: Tally,
    act: Act,
    act_began: i64,
    storm: i64,
    /// Hooks that need their heartbeats. No outage or crash could then be outlasted, so there is none.
    short_hooks: bool,
    last_write: i64,
    last_unsettled: i64,
    verbose: bool,
}

impl Sim {
    pub fn new(seed: u64, verbose: bool) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let aws = World {
            now: START,
            random: random.fork(),
            ..World::default()
        };
        let (full, holds) = (random.bool(), random.u8(..4) == 0);
        let mut sim = Self {
            aws,
            random,
            full,
            holds,
            verbose,
            budgets_hold: true,
            image: "ami-0".into(),
            act_began: START,
            ..Self::default()
        };
        (sim.kube.now, sim.storm) = (START, STORMS[sim.random.usize(..STORMS.len())]);
        sim.short_hooks = sim.random.u8(..5) == 0;
        sim.furnish();
        sim
    }

    fn capa_data(&self) -> Value {
        let tags = [
            ("kubernetes.io/cluster/demo", "owned".to_owned()),
            (capa::BOOTSTRAP_SECRET, format!("{NAMESPACE}/bootstrap")),
        ];
        let tags = tags.map(|(key, value)| json!({"Key": key, "Value": value}));
        json!({"LaunchTemplateName": "web", "LaunchTemplateData": {"ImageId": self.image, "TagSpecification": [{"ResourceType": "instance", "Tag": tags}]}})
    }

    fn furnish(&mut self) {
        let (size, data) = (self.random.usize(1..4), self.capa_data());
        self.aws.add_queue(QUEUE, Place::default());
        self.aws.call("ec2", "CreateLaunchTemplate", data);
        let template = self.aws.templates[0].id.clone();
        let (mut hooks, timeout) = (
            vec![(OUR_HOOK, TERMINATING)],
            if self.short_hooks { 30 } else { 150 },
        );
        hooks.extend(
            self.random
                .bool()
                .then_some(("poolwarden-launch", LAUNCHING)),
        );
        for (name, cluster, size) in [("web", "demo", size), ("foreign", "another", 1)] {
            let group = self.aws.add_group(Place::default(), name, cluster, size);
            group.spot = true;
            group.settings.insert(
                "LaunchTemplate".into(),
                json!({"LaunchTemplateId": template, "Version": "$Latest"}),
            );
            group.hooks.extend(hooks.iter().map(|(name, transition)| {
                (name.to_string(), Hook::new(transition, timeout, "CONTINUE"))
            }));
        }
        if self.random.u8(..4) == 0 {
            self.aws.group("web").hooks.insert(
                "Terminate-LC-Hook".into(),
                Hook::new(TERMINATING, 30, "CONTINUE"),
            );
        }
        let declared = hooks.iter().map(|(name, transition)| json!({"name": name, "lifecycleTransition": transition, "heartbeatTimeout": format!("{timeout}s"), "defaultResult": "CONTINUE"}));
        let template = json!({"instanceType": "m5.large", "ami": {"id": self.image}});
        let drain = json!({"timeout": format!("{DRAIN_TIMEOUT}ms"), "atDeadline": if self.holds { "Hold" } else { "DeletePods" }, "maxConcurrent": self.random.bool().then_some(1)});
        let policy = json!({"ownership": if self.full { "Full" } else { "Shared" }, "drain": drain, "causes": {"rebalance": "Cordon", "rebalanceExpiry": "40s"}, "rollout": {"settle": "5s"}});
        let machine = json!({"infrastructureRef": {"kind": "AWSMachinePool", "name": "web"}, "bootstrap": {"dataSecretName": "bootstrap"}});
        let network = json!({"spec": {"network": {"subnets": [{"id": "subnet-1"}]}}, "status": {"networkStatus": {"securityGroups": {"node": {"id": "sg-1"}, "lb": {"id": "sg-2"}}}}});
        for (plural, name, object) in [
            ("namespaces", NAMESPACE, json!({})),
            (
                "secrets",
                "demo-kubeconfig",
                json!({"data": {"value": "b25l"}}),
            ),
            ("secrets", "bootstrap", json!({"data": {"value": "b25l"}})),
            ("awsclusters", "demo", network),
            (
                "clusters",
                "demo",
                json!({"spec": {"infrastructureRef": {"kind": "AWSCluster", "name": "demo"}}}),
            ),
            (
                "awsmachinepools",
                "web",
                json!({"spec": {"minSize": 0, "maxSize": 100, "awsLaunchTemplate": template, "lifecycleHooks": declared.collect::<Vec<_>>()}}),
            ),
            (
                "machinepools",
                "web",
                json!({"spec": {"clusterName": "demo", "replicas": size, "template": {"spec": machine}}}),
            ),
            ("poolpolicies", "default", json!({"spec": policy})),
        ] {
            self.kube
                .create(plural, name, lab::merged(json!({"metadata": {}}), object))
                .unwrap();
        }
    }

    pub fn tell(&self, what: std::fmt::Arguments) {
        if self.verbose {
            eprintln!("{:>9.3} {what}", (self.aws.now - START) as f64 / 1000.0);
        }
    }

    pub fn wrote(&mut self, what: std::fmt::Arguments) {
        self.last_write = self.aws.now;
        self.tell(format_args!("  agent: {what}"));
    }

    pub fn is_over(&self) -> bool {
        self.act == Act::Over || self.broken.is_some()
    }

    pub fn is_releasing(&self) -> bool {
        self.act == Act::Release
    }

    pub fn read_clock(&mut self) {
        self.aws.now = self
            .clock
            .map_or(self.aws.now + STEP, |clock| clock.now().0);
        self.kube.now = self.aws.now;
    }

    pub fn lie_dead(&mut self) {
        if self.is_over() {
            return;
        }
        self.tell(format_args!("the agent is killed"));
        (self.clock, self.faults.crashed, self.faults.crashes) =
            (None, false, self.faults.crashes + 1);
        *self.tally.entry("crashes").or_default() += 1;
        for _ in 0..self.random.u8(1..16) {
            self.step();
        }
    }

    pub fn step(&mut self) {
        self.read_clock();
        let now = self.aws.now;
        for id in self
            .reclaims
            .iter()
            .filter(|(_, warned)| now >= **warned + 120_000)
            .map(|(id, _)| id.clone())
            .collect::<Vec<_>>()
        {
            if self.is_running(&id) {
                self.aws.set_power(&id, "shutting-down");
            }
        }
        self.aws.tick();
        self.cut_watches();
        self.run_nodes();
        self.run_pods();
        self.run_machines();
        self.check_world();
        self.advance();
        if !self.aws.queue(QUEUE).visible.is_empty() {
            self.arrivals.notify_one();
        }
    }

    fn advance(&mut self) {
        let (now, elapsed) = (self.aws.now, self.aws.now - self.act_began);
        let next = match self.act {
            Act::WarmUp if elapsed >= WARM_UP => {
                self.faults = Faults::random(&mut self.random, now, self.storm);
                let mut share = || {
                    if self.random.bool() {
                        self.random.f64()
                    } else {
                        0.0
                    }
                };
                (
                    self.aws.lose_events,
                    self.aws.repeat_events,
                    self.aws.delay_events,
                ) = (share(), share(), share());
                self.aws.ec2_lag = self.random.i64(0..3000);
                if self.short_hooks {
                    let Faults {
                        lagging,
                        stale,
                        failing,
                        ..
                    } = self.faults;
                    self.faults = Faults {
                        lagging,
                        stale,
                        failing: failing / 4.0,
                        ..Faults::default()
                    };
                }
                Act::Storm
            }
            Act::Storm if elapsed >= self.storm => {
                (self.faults, self.aws.lose_events, self.budgets_hold) = (
                    Faults {
                        crashed: self.faults.crashed,
                        ..Faults::default()
                    },
                    0.0,
                    false,
                );
                self.pause(false);
                Act::Calm
            }
            Act::Storm if self.random.u8(..24) == 0 => return self.disturb(),
            Act::Calm | Act::Release if elapsed / STEP % 10 == 0 => {
                let unsettled = if self.act == Act::Calm {
                    self.unconverged()
                } else {
                    self.unreleased()
                };
                self.last_unsettled = if unsettled.is_some() {
                    now
                } else {
                    self.last_unsettled.max(self.act_began)
                };
                if elapsed > MOST_TO_CONVERGE {
                    self.broken = Some(format!(
                        "{:?} does not end: {}",
                        self.act,
                        unsettled.unwrap_or("the agent keeps writing".into())
                    ));
                    return;
                }
                match self.act {
                    Act::Calm if now - self.last_unsettled.max(self.last_write) > QUIET => {
                        self.kube
                            .delete("poolpolicies", "default", &Value::Null)
                            .unwrap();
                        Act::Release
                    }
                    Act::Release if self.last_unsettled < now => Act::Over,
                    _ => return,
                }
            }
            _ => return,
        };
        self.tell(format_args!("{next:?}, {:?}", self.faults));
        (self.act, self.act_began) = (next, now);
    }

    fn pause(&mut self, paused: bool) {
        self.paused = paused;
        self.kube
            .patch("clusters", "demo", &json!({"spec": {"paused": paused}}))
            .unwrap();
    }

    fn publish(&mut self, event: Value) {
        self.aws.publish(&Place::default(), &event);
    }

    /// Plays CAPA under Shared.
    fn scale(&mut self, replicas: usize) {
        self.kube
            .patch(
                "machinepools",
                "web",
                &json!({"spec": {"replicas": replicas}}),
            )
            .unwrap();
        if !self.full {
            self.aws.group("web").desired = replicas;
        }
    }

    fn disturb(&mut self) {
        let Some(id) = self
            .random
            .choice(self.aws.members("web", "InService"))
            .filter(|id| self.is_running(id))
        else {
            return;
        };
        let (now, pair, foreign) = (
            self.aws.now,
            format!("web-{id}"),
            self.aws.members("foreign", "InService").pop(),
        );
        let kinds = [
            "scale",
            "scale",
            "spot",
            "spot",
            "retire",
            "delete a Machine",
            "terminate",
            "stop",
            "rebalance",
            "maintenance",
            "detach",
            "lie",
            "foreign",
            "image",
            "token",
            "restart",
            "tag",
            "pause",
        ];
        let kind = kinds[self.random.usize(..kinds.len())];
        self.tell(format_args!("{kind} {id}"));
        if matches!(kind, "spot" | "retire" | "delete a Machine" | "maintenance") {
            self.doomed.entry(id.clone()).or_insert(now);
            self.leaving.entry(id.clone()).or_insert(now);
        }
        match kind {
            "scale" => {
                let replicas = self.random.usize(1..5);
                self.scale(replicas);
            }
            "spot" => {
                let warned = *self.reclaims.entry(id.clone()).or_insert(now);
                let warning = self.aws.spot_warning(&id, (now - warned) / 1000);
                self.publish(warning);
            }
            "retire" => drop(self.kube.create(
                "retirements",
                &id,
                json!({"metadata": {}, "spec": {}}),
            )),
            // Without Cluster API's finalizer it would vanish at once, which is no order.
            "delete a Machine"
                if self
                    .kube
                    .get("machines", &pair)
                    .is_some_and(|machine| machine["metadata"]["finalizers"].is_array()) =>
            {
                self.kube.delete("machines", &pair, &Value::Null).unwrap();
            }
            "terminate" => self.aws.set_power(&id, "shutting-down"),
            "stop" => self.aws.set_power(&id, "stopping"),
            "rebalance" => {
                let advice = self.aws.rebalance_advice(&id);
                self.publish(advice);
            }
            "maintenance" => {
                let change = self.aws.scheduled_change(&[&id], 3000, "upcoming");
                self.publish(change);
            }
            "detach" if self.aws.group("web").desired > 0 => self.aws.detach(&id),
            "lie" => {
                let state = self.aws.ec2_event(
                    &id,
                    "EC2 Instance State-change Notification",
                    json!({"state": "terminated"}),
                );
                let message = if self.random.bool() {
                    state
                } else {
                    self.aws.hook_fields("web", OUR_HOOK, &id, TERMINATING)
                };
                self.publish(message);
            }
            "foreign" => foreign.iter().for_each(|id| {
                let warning = self.aws.spot_warning(id, 0);
                self.publish(warning);
                self.aws.set_lifecycle(id, "Terminating");
            }),
            "image" => self.change_image(),
            "token" => drop(self.kube.patch(
                "secrets",
                "bootstrap",
                &json!({"data": {"value": format!("{:08}", self.random.u32(..99_999_999))}}),
            )),
            "restart" => {
                self.changes += 1;
                self.kube
                    .patch(
                        "machinepools",
                        "web",
                        &json!({"metadata": {"annotations": {RESTARTED_AT: now.to_string()}}}),
                    )
                    .unwrap();
            }
            "tag" if self.full => drop(self.kube.patch(
                "awsmachinepools",
                "web",
                &json!({"spec": {"additionalTags": {"at": now.to_string()}}}),
            )),
            "pause" => self.pause(!self.paused),
            _ => {}
        }
    }

    /// Under Shared, CAPA writes the version, and half the time loses the refresh. It would first cancel a running one.
    fn change_image(&mut self) {
        if !self.full
            && self
                .aws
                .group("web")
                .refreshes
                .iter()
                .any(|refresh| refresh.is_active())
        {
            return;
        }
        self.changes += 1;
        self.image = format!("ami-{}", self.changes);
        self.kube
            .patch(
                "awsmachinepools",
                "web",
                &json!({"spec": {"awsLaunchTemplate": {"ami": {"id": self.image}}}}),
            )
            .unwrap();
        if !self.full {
            let data = self.capa_data();
            let made = self.aws.call("ec2", "CreateLaunchTemplateVersion", data);
            if self.random.bool() {
                self.aws.call(
                    "autoscaling",
                    "StartInstanceRefresh",
                    json!({"AutoScalingGroupName": "web"}),
                );
            }
            let version = made["launchTemplateVersion"]["versionNumber"].to_string();
            self.kube
                .patch(
                    "awsmachinepools",
                    "web",
                    &json!({"status": {"launchTemplateVersion": version}}),
                )
                .unwrap();
        }
    }

    pub fn wanted_tag(&self) -> Option<&str> {
        Some(text(
            &self.kube.get("awsmachinepools", "web")?["spec"]["additionalTags"]["at"],
        ))
        .filter(|tag| !tag.is_empty())
    }
}
