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
use crate::model::facts::meta::Meta;
use crate::model::facts::milestone::{Announcement, Milestone};
use crate::model::ids::Key;
use crate::notify::{Listener, fields};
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

    pub fn count_tagged(&self, (instances, nodes): (usize, usize)) {
        self.tagged
            .iter()
            .zip([instances, nodes])
            .for_each(|(gauge, count)| gauge.set(count as i64));
    }

    fn event(
        &self,
        kind: Kind,
        about: &Meta,
        reason: &str,
        message: &str,
        mut annotations: Labels,
    ) {
        let Some(extra) = &self.events else { return };
        annotations.extend(extra.clone());
        Event {
            kind,
            about,
            warning: reason.ends_with("Error"),
            reason,
            message,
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
        let (fields, status) = (fields::of(announcement), announcement.status());
        let text = |name: &str| fields[name].as_str().unwrap_or_default().to_owned();
        let evicts = status.is_some_and(|status| {
            status
                .outcome
                .is_some_and(|outcome| outcome != Outcome::Skipped)
        });
        let (reason, action, message) = match announcement.milestone {
            Milestone::Noticed | Milestone::Launched => (
                fields::naming(announcement.cause().map(|cause| cause.kind)).reason,
                None,
                text("Description"),
            ),
            Milestone::Cordoned => (
                "PreDrain",
                Some("pre-drain"),
                "The Node is marked for its drain".into(),
            ),
            Milestone::Drained if evicts => (
                "CordonAndDrain",
                Some("cordon-and-drain"),
                "The Node is cordoned and drained".into(),
            ),
            Milestone::Drained => ("Cordon", Some("cordon"), "The Node is cordoned".into()),
            Milestone::DrainFailed => (
                "CordonAndDrainError",
                Some("cordon-and-drain"),
                status
                    .map(|status| status.message.clone())
                    .unwrap_or_default(),
            ),
            Milestone::CordonFailed => (
                "CordonError",
                Some("cordon"),
                "The Node could not be cordoned; retrying".into(),
            ),
            Milestone::HookCompleted => (
                "PostDrain",
                Some("post-drain"),
                "The lifecycle hook is completed".into(),
            ),
            Milestone::CompletionFailed => (
                "PostDrainError",
                Some("post-drain"),
                "The lifecycle hook could not be completed; retrying".into(),
            ),
            Milestone::Cancelled => (
                "CancelDrain",
                None,
                "No cause is left, so the Node is uncordoned".into(),
            ),
        };
        let result = if reason.ends_with("Error") {
            "error"
        } else {
            "success"
        };
        action
            .iter()
            .for_each(|action| self.actions.with_label_values(&[action, result]).inc());
        self.event(
            kinds::NODE,
            &node.meta,
            reason,
            &message,
            ANNOTATED
                .map(|(key, field)| (key.to_owned(), text(field)))
                .into(),
        );
        for pod in announcement
            .evicted
            .iter()
            .filter(|_| announcement.milestone == Milestone::Drained)
        {
            let annotations = pod
                .meta
                .labels
                .clone()
                .into_iter()
                .chain([("node".to_owned(), text("NodeName"))])
                .collect();
            self.event(
                kinds::POD,
                &pod.meta,
                "PodEviction",
                &format!("Evicted because Node {} is drained", node.meta.key),
                annotations,
            );
        }
    }

    fn queue_trouble(&self, problem: &str) {
        self.errors.with_label_values(&["SQS_MONITOR"]).inc();
        let mut last = self.last_trouble.lock();
        if let Some(node) = self
            .own_node
            .as_ref()
            .filter(|_| last.is_none_or(|last| last.elapsed() > Duration::from_secs(60)))
        {
            *last = Some(Instant::now());
            self.event(
                kinds::NODE,
                &Meta {
                    key: Key::global(node),
                    ..Meta::default()
                },
                "MonitorError",
                problem,
                Labels::new(),
            );
        }
    }
}
