//! Whether news of an instance can wait, because it only tidies up after a burst.

use super::instance::instance_view;
use crate::agent::state::State;
use crate::model::facts::notice::Notice;
use crate::model::ids::InstanceKey;
use crate::plan::burst::{self, BURST, Haste};

pub fn haste_of_instance(state: &State, key: &InstanceKey) -> Haste {
    if !state
        .retirements
        .is_burst(state.config.burst.unwrap_or(BURST))
    {
        return Haste::Now;
    }
    instance_view(state, key).map_or(Haste::Now, |view| burst::haste(&view))
}

pub fn haste_of_notice(state: &State, notice: &Notice) -> Haste {
    if let Some(id) = burst::ended(&notice.event)
        && let Some(pool) = state.inventory.home(id)
    {
        return haste_of_instance(state, &InstanceKey::new(&pool.namespace, id));
    }
    Haste::Now
}
