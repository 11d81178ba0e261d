//! `poolwarden status NODE`: what has happened to one node.

use std::sync::Arc;

use anyhow::ensure;
use serde_json::json;
use tokio::sync::Notify;

use super::{json, text};
use crate::cli::connect::Connection;
use crate::cli::find::{Subject, find};
use crate::cli::flags::StatusArgs;
use crate::cli::follow::follow;
use crate::k8s::api::Filter;
use crate::k8s::kinds;
use crate::k8s::store::Store;
use crate::model::facts::objects::Retirement;
use crate::model::ids::InstanceId;
use crate::model::text::{brief, line};
use crate::plan::retire::timeline::timeline;
use crate::runtime::Task;
use crate::telemetry::logs::Format;

/// The Retirements that a name may mean. A Node's name can have been several instances'.
pub struct Stories {
    name: String,
    instances: Vec<InstanceId>,
    retirements: Arc<Store<Retirement>>,
    _watch: Task,
}

impl Stories {
    pub async fn follow(
        connection: &Connection,
        target: &str,
        args: &StatusArgs,
        changed: &Arc<Notify>,
    ) -> anyhow::Result<Self> {
        let filter = Filter {
            namespace: args.namespace.clone(),
            ..Filter::default()
        };
        let (retirements, _watch) =
            follow(&connection.api, kinds::RETIREMENT, filter, changed).await?;
        let subject = Subject::parse(target);
        let by_name = subject
            .id
            .clone()
            .or_else(|| InstanceId::from_pair_name(subject.name));
        let mut stories = Self {
            name: subject.name.into(),
            instances: Vec::from_iter(by_name),
            retirements,
            _watch,
        };
        if stories.matching().is_empty() {
            for standalone in [false, true] {
                // Whoever may read Retirements need not be allowed the rest.
                let found = find(connection, &subject, args.namespace.as_ref(), standalone).await;
                stories
                    .instances
                    .extend(found.into_iter().flatten().map(|(key, _)| key.id));
            }
            ensure!(
                !stories.instances.is_empty(),
                "no Retirement, Node or Machine is known as {}",
                brief(target)
            );
        }
        Ok(stories)
    }

    /// Oldest first.
    fn matching(&self) -> Vec<Arc<Retirement>> {
        let mut found = self.retirements.all();
        found.retain(|stored| {
            let node = stored
                .record
                .as_ref()
                .ok()
                .and_then(|record| record.status.node.as_ref());
            node == Some(&self.name)
                || self
                    .instances
                    .iter()
                    .any(|id| id.as_str() == stored.meta.key.name)
        });
        found.sort_by_key(|stored| stored.meta.created);
        found
    }

    pub fn tell(&self, format: Format) -> String {
        let found = self.matching();
        if format == Format::Json {
            let with_timeline = |stored: &Arc<Retirement>| {
                let mut fields = json::retirement(stored);
                fields["timeline"] =
                    json!(stored.record.as_ref().map(timeline).unwrap_or_default());
                fields
            };
            return format!(
                "{}\n",
                json!({"retirements": Vec::from_iter(found.iter().map(with_timeline))})
            );
        }
        if found.is_empty() {
            return format!(
                "{} has no Retirement: it is not leaving, and none that has ended is still kept.\n",
                line(&self.name, 260)
            );
        }
        Vec::from_iter(found.iter().map(|stored| story(stored))).join("\n")
    }
}

fn story(stored: &Retirement) -> String {
    let mut lines = vec![format!("Instance  {}", stored.meta.key)];
    match &stored.record {
        Err(unreadable) => lines.push(format!(
            "This version cannot read its Retirement: {}",
            unreadable.error
        )),
        Ok(record) => {
            let (spec, status) = (&record.spec, &record.status);
            let phase = format!("{:?}", status.phase);
            let request = status.request.as_ref();
            for (label, value) in [
                ("Node", status.node.as_ref()),
                ("Pool", spec.pool.as_ref()),
                ("Cluster", spec.cluster.as_ref()),
                (
                    "Asked by",
                    request
                        .map(|request| &request.by)
                        .or(spec.requested_by.as_ref()),
                ),
                (
                    "Why",
                    request.map(|request| &request.why).or(spec.reason.as_ref()),
                ),
                ("Phase", Some(&phase)),
            ] {
                lines.extend(value.map(|value| format!("{label:10}{value}")));
            }
            lines.push(String::new());
            for moment in timeline(record) {
                lines.push(format!("{}  {}", moment.time.whole_seconds(), moment.what));
            }
            lines.extend(
                text::drain_notes(status)
                    .iter()
                    .map(|note| format!("    {note}")),
            );
        }
    }
    lines.iter().map(|text| line(text, 700) + "\n").collect()
}
