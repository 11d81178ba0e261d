//! Standalone mode: says why a notice is dropped, where that looks like a mistake in the set-up.

use std::sync::Once;

use crate::agent::state::State;
use crate::model::facts::notice::{Event, Notice};
use crate::plan::message::disposal::QueueUse;

pub fn explain(state: &State, notice: &Notice) {
    let (Some(standalone), Event::Warning { instance, .. } | Event::Hook { instance, .. }) =
        (state.config.mode.standalone(), &notice.event)
    else {
        return;
    };
    let workload = state.clusters.get(&standalone.cluster());
    if state.inventory.home(instance).is_some() {
        return;
    }
    if let Some(node) = workload.and_then(|workload| workload.nodes.find(instance.as_str()).pop()) {
        tracing::warn!(%instance, node = node.meta.key.name, kind = notice.event.label(), tag = standalone.tag,
            "a Node of this cluster is not drained: its instance lacks the tag, or is in another region or account");
    } else if state.config.queue_use == QueueUse::Exclusive
        && state.tagged.listing().instances.contains_key(instance)
    {
        static ADVICE: Once = Once::new();
        ADVICE.call_once(|| {
            tracing::warn!(%instance, "deleting a message about a tagged instance that has no Node here; if other clusters read this queue too, pass --shared-queue");
        });
    }
}
