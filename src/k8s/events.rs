//! Kubernetes Events.

use serde_json::json;

use super::api::{Api, Request, Verb};
use super::kinds::{self, Kind};
use crate::model::api::selector::Labels;
use crate::model::event::EventText;
use crate::model::facts::meta::Meta;
use crate::model::ids::Key;
use crate::model::text::line;
use crate::runtime::Priority;

/// One Event to record.
pub struct Event<'a> {
    pub kind: Kind,
    pub about: &'a Meta,
    pub text: EventText,
    pub source: &'a str,
    pub annotations: Labels,
}

impl Event<'_> {
    /// Best effort: nothing waits for an Event or fails over one.
    pub fn record(self, api: &Api) {
        let kind = self.kind;
        let key = &self.about.key;
        let now = api.clock.now().to_string();
        let body = json!({
            "metadata": {"generateName": format!("{}.", key.name), "annotations": self.annotations},
            "involvedObject": {"apiVersion": kind.api_version(), "kind": kind.kind, "namespace": key.namespace, "name": key.name, "uid": self.about.uid},
            "type": format!("{:?}", self.text.severity),
            "reason": self.text.reason,
            "message": line(&self.text.message, 1000),
            "source": {"component": self.source},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        });
        let home = if kind.namespaced {
            key.clone()
        } else {
            Key::new("default", &key.name)
        };
        let request = Request::new(Verb::Create, kinds::EVENT, &home, body);
        let api = api.clone();
        tokio::spawn(async move {
            if let Err(failure) = api.send(&request, Priority::Tidying).await {
                tracing::debug!(error = %failure, "an Event was not recorded");
            }
        });
    }
}
