//! Whether a message or a read about an instance can wait, because the instance is part of a burst.

use super::instance::instance_view;
use crate::agent::state::State;
use crate::model::facts::instance_view::InstanceView;
use crate::model::facts::notice::Notice;
use crate::model::ids::InstanceKey;
use crate::plan::burst::{self, BURST, Haste};

fn view_in_burst(state: &State, key: &InstanceKey) -> Option<InstanceView> {
    if !state
        .retirements
        .is_burst(state.config.burst.unwrap_or(BURST))
    {
        return None;
    }
    instance_view(state, key)
}

pub fn haste_of_read(state: &State, key: &InstanceKey) -> Haste {
    view_in_burst(state, key).map_or(Haste::Now, |view| burst::haste_of_read(&view))
}

pub fn haste_of_notice(state: &State, notice: &Notice) -> Haste {
    if let Some(id) = burst::ended(&notice.event)
        && let Some(pool) = state.inventory.home(id)
        && let Some(view) = view_in_burst(state, &InstanceKey::new(&pool.namespace, id))
    {
        return burst::haste_of_news(&view);
    }
    Haste::Now
}
