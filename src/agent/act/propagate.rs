//! The loop that propagates an AWSMachineTemplate.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::execute::execute_on_objects;
use crate::agent::state::State;
use crate::model::api::names::capi;
use crate::model::event::EventText;
use crate::model::ids::Key;
use crate::plan::propagate::annotations;
use crate::plan::{Plan, propagate};
use crate::runtime::PassResult;

/// The error last reported for each template, so that it is reported once.
#[derive(Default)]
pub struct ReportedErrors(Mutex<BTreeMap<Key, String>>);

pub async fn pass(state: Arc<State>, errors: Arc<ReportedErrors>, key: Key) -> PassResult {
    let management = &state.management;
    let reported = errors.0.lock().remove(&key);
    let Some(template) = management
        .machine_templates
        .get(&key)
        .filter(|template| !template.meta.is_paused_by_user())
    else {
        return Ok(None);
    };
    let wanted = match annotations::wanted(&template) {
        Ok(wanted) => wanted,
        Err(error) => {
            if reported.as_ref() != Some(&error) && management.share.includes(&template.meta) {
                tracing::warn!(template = %key, error, "nothing is propagated");
                management.event(
                    management.machine_templates.kind,
                    &template.meta,
                    EventText::warning("InvalidAnnotation", &error),
                );
            }
            errors.0.lock().insert(key, error);
            return Ok(None);
        }
    };
    let mut plan = Plan::new(state.clock.now());
    for machine in management.cloned_from(&key) {
        let cluster = machine
            .meta
            .label(capi::CLUSTER_NAME)
            .and_then(|name| management.clusters.get(&key.sibling(name)));
        if management.share.includes(&machine.meta) {
            propagate::plan(
                &template,
                wanted.as_ref(),
                &machine,
                cluster.as_deref(),
                &mut plan,
            );
        }
    }
    execute_on_objects(&state, &plan, &key).await
}
