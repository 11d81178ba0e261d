//! The simulator's state. Times are milliseconds since the Unix epoch.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::faults::Fault;

pub const ACCOUNT: &str = "111111111111";
pub const REGION: &str = "us-east-1";
pub const LAUNCHING: &str = "autoscaling:EC2_INSTANCE_LAUNCHING";
pub const TERMINATING: &str = "autoscaling:EC2_INSTANCE_TERMINATING";

pub type Tags = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place {
    pub account: String,
    pub region: String,
}

impl Default for Place {
    fn default() -> Self {
        Self::new(ACCOUNT, REGION)
    }
}

impl Place {
    pub fn new(account: &str, region: &str) -> Self {
        Self {
            account: account.into(),
            region: region.into(),
        }
    }

    pub fn arn(&self, service: &str, resource: &str) -> String {
        format!(
            "arn:aws:{service}:{}:{}:{resource}",
            self.region, self.account
        )
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Hook {
    pub transition: String,
    pub timeout_seconds: i64,
    pub default_result: String,
    pub target: Option<String>,
    pub role: Option<String>,
    pub metadata: Option<String>,
}

impl Hook {
    pub fn new(transition: &str, timeout_seconds: i64, default_result: &str) -> Self {
        Self {
            transition: transition.into(),
            timeout_seconds,
            default_result: default_result.into(),
            ..Self::default()
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Group {
    pub place: Place,
    pub name: String,
    pub min: usize,
    pub max: usize,
    pub desired: usize,
    pub tags: Tags,
    pub propagated_tags: BTreeSet<String>,
    pub hooks: BTreeMap<String, Hook>,
    pub suspended: BTreeSet<String>,
    /// The number of stopped instances to keep ready. Instances that are scaled in return to the pool.
    pub warm_pool: Option<usize>,
    pub spot: bool,
    /// `TerminateHookAbandon=retain`.
    #[serde(default)]
    pub retains: bool,
    /// Every other parameter of the create and update calls, as sent.
    pub settings: BTreeMap<String, Value>,
    /// Newest first.
    pub refreshes: Vec<Refresh>,
    pub deleting: bool,
    /// Its launches, newest first.
    #[serde(default)]
    pub launches: Vec<Launch>,
    /// Each instance's weighted capacity.
    #[serde(default)]
    pub weight: Option<usize>,
}

/// A scaling activity that launches an instance.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Launch {
    pub started: i64,
    /// `None` if it has failed.
    pub instance: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Refresh {
    pub id: String,
    pub status: String,
    pub reason: Option<String>,
    pub started: i64,
    pub ended: Option<i64>,
    pub preferences: Value,
    pub to_replace: Vec<String>,
    pub total: usize,
}

/// A lifecycle action that holds an instance.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Action {
    pub hook: String,
    pub token: String,
    /// The state can show before the action exists.
    #[serde(default)]
    pub begins: i64,
    pub expires: i64,
    pub capped_at: i64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Instance {
    pub id: String,
    pub place: Place,
    pub group: Option<String>,
    pub lifecycle: &'static str,
    /// The states before, each with its end.
    #[serde(skip)]
    pub history: Vec<(&'static str, i64)>,
    /// From scale-in.
    #[serde(default)]
    pub protected: bool,
    pub power: &'static str,
    /// When its power state moves on by itself.
    pub power_due: Option<i64>,
    pub power_since: i64,
    pub unhealthy_since: Option<i64>,
    pub actions: Vec<Action>,
    pub abandoned: bool,
    pub from_warm_pool: bool,
    pub zone: String,
    pub ip: String,
    pub spot: bool,
    pub capacity_reservation: Option<String>,
    pub launched: i64,
    pub tags: Tags,
    pub volume_tags: Tags,
    pub security_groups: Vec<String>,
    /// The launch template's id, the version, and its data.
    pub template: Option<(String, usize, Value)>,
    #[serde(default)]
    pub events: Vec<ScheduledEvent>,
    /// Since when its system status check has failed.
    #[serde(default)]
    pub impaired_since: Option<i64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ScheduledEvent {
    pub not_before: i64,
    /// `Completed` or `Canceled`.
    pub ending: Option<String>,
}

impl Instance {
    pub fn dns_name(&self) -> String {
        format!("ip-{}.ec2.internal", self.ip.replace('.', "-"))
    }

    pub fn lifecycle_at(&self, time: i64) -> &'static str {
        self.history
            .iter()
            .find(|(_, end)| *end > time)
            .map_or(self.lifecycle, |(state, _)| state)
    }

    pub fn lifecycle_since(&self) -> i64 {
        self.history.last().map_or(self.launched, |(_, end)| *end)
    }

    pub fn provider_id(&self) -> String {
        format!("aws:///{}/{}", self.zone, self.id)
    }

    pub fn is_in(&self, group: &Group) -> bool {
        self.group.as_ref() == Some(&group.name) && self.place == group.place
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Template {
    pub place: Place,
    pub id: String,
    pub name: String,
    pub tags: Tags,
    pub versions: BTreeMap<usize, TemplateVersion>,
    pub last_number: usize,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TemplateVersion {
    pub data: Value,
    pub description: Option<String>,
    pub created: i64,
    pub client_token: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Queue {
    pub place: Place,
    pub visible: VecDeque<Message>,
    pub in_flight: BTreeMap<String, Message>,
    pub visibility_seconds: i64,
    /// The dead-letter queue's name, and `maxReceiveCount`.
    pub redrive: Option<(String, u32)>,
    /// The places whose every event comes here, whatever the rules say.
    pub sources: Vec<Place>,
    /// The only event types that its rules let through.
    pub only: Option<&'static [&'static str]>,
    /// Only shown.
    pub policy: Option<Value>,
    pub kms_key: Option<String>,
    /// Only shown.
    pub other_attributes: Tags,
}

impl Queue {
    pub fn depth(&self) -> usize {
        self.visible.len() + self.in_flight.len()
    }
}

#[derive(Clone, Debug, Default)]
pub struct Message {
    pub id: String,
    pub body: String,
    pub sent: i64,
    pub receives: u32,
    pub hidden_until: i64,
}

#[derive(Clone, Debug, Default)]
pub struct NodeGroup {
    pub place: Place,
    pub cluster: String,
    pub name: String,
    pub status: String,
    pub groups: Vec<String>,
    /// Newest last, as `DescribeUpdate` gives them.
    pub updates: Vec<Value>,
    pub repairs: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Role {
    /// The account or role ARN that may assume it.
    pub trusts: String,
    pub external_id: Option<String>,
    /// Shorter than STS would allow, to see credentials renewed.
    pub lifetime_seconds: Option<i64>,
}

#[derive(Clone, Debug, Default)]
pub struct Principal {
    pub account: String,
    pub role: Option<String>,
    pub expires: Option<i64>,
}

#[derive(Clone, Debug)]
pub struct Call {
    pub at: i64,
    pub key: String,
    pub place: Place,
    pub service: String,
    pub action: String,
    pub params: Value,
    pub error: Option<String>,
}

impl Call {
    pub fn is_write(&self) -> bool {
        !["Describe", "Get", "Head", "List", "Receive", "Assume"]
            .iter()
            .any(|verb| self.action.starts_with(verb))
    }
}

/// How a lifecycle action ended.
#[derive(Clone, Debug)]
pub struct Ending {
    pub at: i64,
    pub instance: String,
    pub hook: String,
    pub result: String,
    pub timed_out: bool,
}

#[derive(Debug, Default)]
pub struct World {
    pub now: i64,
    /// Where it is served.
    pub url: String,
    /// What the network adds to every call.
    pub round_trip: std::time::Duration,
    pub random: fastrand::Rng,
    pub groups: Vec<Group>,
    pub instances: BTreeMap<String, Instance>,
    pub templates: Vec<Template>,
    /// As `DescribeImages`, `DescribeSubnets` and `DescribeSecurityGroups` give them, by those calls' names.
    pub catalogue: BTreeMap<&'static str, Vec<Value>>,
    pub parameters: Tags,
    pub queues: BTreeMap<String, Queue>,
    /// By name, then by key.
    pub buckets: BTreeMap<String, BTreeMap<String, super::s3::Object>>,
    /// They decide what a queue without `sources` gets.
    pub rules: BTreeMap<String, super::Rule>,
    pub node_groups: Vec<NodeGroup>,
    pub target_groups: Vec<super::TargetGroup>,
    pub roles: BTreeMap<String, Role>,
    /// By access key. An unknown key belongs to the default account.
    pub principals: BTreeMap<String, Principal>,
    /// By access key: the only IAM actions that it may call.
    pub allowed: BTreeMap<String, BTreeSet<String>>,
    pub faults: Vec<Fault>,
    /// The shares of events that are never delivered, delivered twice, and delivered up to two seconds late.
    pub lose_events: f64,
    pub repeat_events: f64,
    pub delay_events: f64,
    /// The share of batch entries that fail under HTTP 200.
    pub fail_batch_entries: f64,
    /// The most items on a page, below what was asked for. A short page is not the last.
    pub page_limit: Option<usize>,
    /// How long a new instance stays unknown to EC2's reads.
    pub ec2_lag: i64,
    /// How old the lifecycle states in Auto Scaling's listings are.
    pub listing_lag: i64,
    /// From a wait state to its lifecycle action.
    pub action_lag: i64,
    /// How long plain `Terminating` lasts, as while target groups deregister the instance.
    pub deregistration_time: i64,
    /// How long stopping an instance, or replacing its root volume, takes, where a test needs longer than an instant.
    pub restart_time: Option<i64>,
    /// As at a quota, or without capacity.
    pub launches_fail: bool,
    /// A terminating instance is replaced only once its hooks have ended. AWS documents the other order only for unhealthy instances.
    pub launches_after_hooks: bool,
    /// While it is out, EC2 describes only instances of other zones, and only by id.
    pub zone_outage: Option<String>,
    /// How long an ended refresh is listed, in place of six weeks.
    pub refresh_history: Option<i64>,
    /// From `pending` to `running`, where a test needs longer than an instant.
    pub boot_time: Option<i64>,
    /// From `shutting-down` to `terminated`, where a test needs longer than an instant.
    pub shutdown_time: Option<i64>,
    /// Refreshes replace nothing, as when new instances never turn healthy.
    pub refreshes_stall: bool,
    /// A refresh takes two instances at a time.
    pub refreshes_in_pairs: bool,
    pub refreshes_started: usize,
    pub calls: Vec<Call>,
    pub endings: Vec<Ending>,
    /// Instances whose power or lifecycle changed, for whoever plays their kubelets.
    pub changed: BTreeSet<String>,
    /// Scale-in takes these first.
    pub next_to_leave: Vec<String>,
}

impl World {
    pub fn id(&mut self, prefix: &str) -> String {
        format!("{prefix}-0{:016x}", self.random.u64(..))
    }

    pub fn uuid(&mut self) -> String {
        let hex = format!("{:032x}", self.random.u128(..));
        format!(
            "{}-{}-{}-{}-{}",
            &hex[..8],
            &hex[8..12],
            &hex[12..16],
            &hex[16..20],
            &hex[20..]
        )
    }

    pub fn group(&mut self, name: &str) -> &mut Group {
        self.groups
            .iter_mut()
            .find(|group| group.name == name)
            .unwrap_or_else(|| panic!("no group {name}"))
    }

    pub fn instance(&mut self, id: &str) -> &mut Instance {
        self.instances
            .get_mut(id)
            .unwrap_or_else(|| panic!("no instance {id}"))
    }

    /// Oldest first.
    pub fn members(&self, group: &str, lifecycle: &str) -> Vec<String> {
        let mut members: Vec<_> = self
            .instances
            .values()
            .filter(|instance| {
                instance.group.as_deref() == Some(group) && instance.lifecycle == lifecycle
            })
            .collect();
        members.sort_by_key(|instance| instance.launched);
        members.iter().map(|instance| instance.id.clone()).collect()
    }

    pub fn calls_of<'a>(&'a self, action: &'a str) -> impl Iterator<Item = &'a Call> {
        self.calls.iter().filter(move |call| call.action == action)
    }

    pub fn ending(&self, instance: &str) -> Option<Ending> {
        self.endings
            .iter()
            .rfind(|ending| ending.instance == instance)
            .cloned()
    }
}

pub fn iso(time: i64) -> String {
    jiff::Timestamp::from_millisecond(time)
        .unwrap_or_default()
        .to_string()
}

/// As in HTTP headers and Health events.
pub fn mail_date(time: i64) -> String {
    jiff::Timestamp::from_millisecond(time)
        .unwrap_or_default()
        .strftime("%a, %d %b %Y %H:%M:%S GMT")
        .to_string()
}

pub fn wall_clock() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}
