//! Its Event reasons and metric names, which alerts rely on.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use prometheus::{IntCounterVec, IntGauge, Opts};

use super::{NAME, Nth};
use crate::k8s::api::Api;
use crate::k8s::events::Event;
use crate::k8s::kinds::{self, Kind};
use crate::model::api::retirement::Outcome;
use crate::model::api::selector::Labels;
use crate::model::event::{EventText, Severity};
use crate::model::facts::meta::Meta;
use crate::model::facts::milestone::{Announcement, Milestone};
use crate::model::ids::Key;
use crate::notify::{Listener, fields};
use crate::plan::retire::causes::table::{Pressure, rules};
use crate::telemetry::metrics;

const ANNOTATED: [(&str, &str); 9] = [
    ("account-id", "AccountId"),
    ("availability-zone", "AvailabilityZone"),
    ("instance-id", "InstanceID"),
    ("instance-type", "InstanceType"),
    ("local-hostname", "LocalHostname"),
    ("local-ipv4", "LocalIP"),
    ("public-hostname", "PublicHostname"),
    ("public-ipv4", "PublicIP"),
    ("region", "Region"),
];

/// Tells of each milestone in its words, as Events and metrics.
pub struct Reports {
    api: Api,
    events: Option<Labels>,
    own_node: Option<String>,
    last_trouble: Mutex<Option<Instant>>,
    actions: IntCounterVec,
    errors: IntCounterVec,
    tagged: [IntGauge; 2],
}

impl Reports {
    pub fn new(nth: &Nth, api: &Api) -> Self {
        let counter = |name: &str, help: &str, labels: &[&str]| {
            metrics().add(IntCounterVec::new(Opts::new(name, help), labels))
        };
        let gauges = [
            (
                "nth_tagged_instances",
                "Running instances with the managed tag.",
            ),
            ("nth_tagged_nodes", "Those of them that have a Node here."),
        ];
        let errors = counter(
            "events_error_total",
            "Failed receives and unreadable messages.",
            &["event_error_where"],
        );
        errors.with_label_values(&["SQS_MONITOR"]);
        Self {
            api: api.clone(),
            events: nth.events.clone(),
            own_node: nth.node_name.clone(),
            last_trouble: Mutex::default(),
            actions: counter(
                "actions_total",
                "Steps taken on nodes.",
                &["node_action", "node_status"],
            ),
            tagged: gauges.map(|(name, help)| metrics().add(IntGauge::new(name, help))),
            errors,
        }
    }

    pub fn count_tagged(&self, instances: usize, nodes: usize) {
        let [instance_gauge, node_gauge] = &self.tagged;
        instance_gauge.set(instances as i64);
        node_gauge.set(nodes as i64);
    }

    fn event(&self, kind: Kind, about: &Meta, text: EventText, mut annotations: Labels) {
        let Some(extra) = &self.events else { return };
        annotations.extend(extra.clone());
        Event {
            kind,
            about,
            text,
            source: NAME,
            annotations,
        }
        .record(&self.api);
    }
}

impl Listener for Reports {
    fn hear(&self, announcement: &Announcement, _: Option<&Api>) {
        let Some(node) = announcement.view.node.present() else {
            return;
        };
        let fields = fields::of(announcement);
        let field = |name: &str| fields[name].as_str().unwrap_or_default().to_owned();
        let status = announcement.status();
        let evicts = status
            .and_then(|status| status.outcome)
            .is_some_and(|outcome| outcome != Outcome::Skipped);
        let (action, text) = match announcement.milestone {
            Milestone::Noticed | Milestone::Launched => {
                let words = fields::nth_words(announcement.cause().map(|cause| cause.kind));
                (None, EventText::normal(words.reason, field("Description")))
            }
            Milestone::Cordoned => (
                Some("pre-drain"),
                EventText::normal("PreDrain", "The Node is marked for its drain"),
            ),
            Milestone::Drained if evicts => (
                Some("cordon-and-drain"),
                EventText::normal("CordonAndDrain", "The Node is cordoned and drained"),
            ),
            Milestone::Drained => (
                Some("cordon"),
                EventText::normal("Cordon", "The Node is cordoned"),
            ),
            Milestone::DrainFailed => (
                Some("cordon-and-drain"),
                EventText::warning(
                    "CordonAndDrainError",
                    status.map_or("", |status| &status.message),
                ),
            ),
            Milestone::CordonFailed => (
                Some("cordon"),
                EventText::warning("CordonError", "The Node could not be cordoned; retrying"),
            ),
            Milestone::HookCompleted => (
                Some("post-drain"),
                EventText::normal("PostDrain", "The lifecycle hook is completed"),
            ),
            Milestone::CompletionFailed => (
                Some("post-drain"),
                EventText::warning(
                    "PostDrainError",
                    "The lifecycle hook could not be completed; retrying",
                ),
            ),
            Milestone::Cancelled => (
                None,
                EventText::normal("CancelDrain", "No cause is left, so the Node is uncordoned"),
            ),
        };
        let mut steps = vec![(action, text)];
        let is_held = announcement
            .cause
            .is_some_and(|kind| rules(kind).pressure == Pressure::HeldByHook);
        // Its last step is then the completion. While the instance runs, a hook that we have not heard of may yet hold it.
        let awaits_hook =
            is_held && (announcement.view.has_drain_hook() || !announcement.view.is_down());
        if announcement.milestone == Milestone::Drained && !awaits_hook {
            steps.push((
                Some("post-drain"),
                EventText::normal("PostDrain", "Nothing is left to do for this cause"),
            ));
        }
        for (action, text) in steps {
            if let Some(action) = action {
                let result = if text.severity == Severity::Warning {
                    "error"
                } else {
                    "success"
                };
                self.actions.with_label_values(&[action, result]).inc();
            }
            self.event(
                kinds::NODE,
                &node.meta,
                text,
                ANNOTATED
                    .map(|(key, name)| (key.to_owned(), field(name)))
                    .into(),
            );
        }
        if announcement.milestone == Milestone::Drained {
            for pod in announcement.evicted {
                let mut annotations = pod.meta.labels.clone();
                annotations.insert("node".into(), field("NodeName"));
                let text = EventText::normal(
                    "PodEviction",
                    format!("Evicted because Node {} is drained", node.meta.key),
                );
                self.event(kinds::POD, &pod.meta, text, annotations);
            }
        }
    }

    fn queue_trouble(&self, problem: &str) {
        self.errors.with_label_values(&["SQS_MONITOR"]).inc();
        let mut last = self.last_trouble.lock();
        if let Some(node) = &self.own_node
            && last.is_none_or(|last| last.elapsed() > Duration::from_secs(60))
        {
            *last = Some(Instant::now());
            let node = Meta {
                key: Key::global(node),
                ..Meta::default()
            };
            self.event(
                kinds::NODE,
                &node,
                EventText::warning("MonitorError", problem),
                Labels::new(),
            );
        }
    }
}
