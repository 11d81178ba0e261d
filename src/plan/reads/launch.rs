//! How much of a pool's launch template has to be read.

use crate::model::facts::launch_template::Template;
use crate::model::facts::scope::Operator;
use crate::model::facts::tracked_pool::TrackedPool;

/// Under Shared, enough versions to see a change that CAPA made while no agent ran.
const RECENT_VERSIONS: i64 = 20;

/// Under Full all of them, because the old ones are ours to delete.
pub fn versions_to_read(operator: Operator) -> i64 {
    if operator.is_or_will_be_us() {
        i64::MAX
    } else {
        RECENT_VERSIONS
    }
}

/// The last read, if its older versions still hold: only our own writes change those without adding a newer one.
pub fn reusable(tracked: &TrackedPool, operator: Operator) -> Option<&Template> {
    let known = tracked.launch.as_ref()?;
    let is_as_deep = known.lookup.is_some() == operator.is_or_will_be_us();
    if !is_as_deep || known.read_at <= tracked.written_at {
        return None;
    }
    known.template.as_ref()
}
