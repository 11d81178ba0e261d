//! Wakes a controller that does not watch what we changed, by changing an annotation on an object that it does watch.
//!
//! The value is `<state>/<attempt>/<time>`. Holding the state lets the next pass repair a crash before the wake.

use super::Plan;
use crate::model::api::names;
use crate::model::facts::meta::Meta;
use crate::model::target::Target;
use crate::model::time::{Span, Time, secs};

/// A woken controller can read a stale cache and sleep again, so it gets a few more wakes, ever further apart.
const RETRY_AFTER: [Span; 3] = [secs(1), secs(4), secs(16)];

/// The object to change, and the state that its controller should catch up with.
pub struct Wake<'a> {
    pub target: Target,
    pub object: &'a Meta,
    pub state: &'a str,
    /// The controller is running and has not caught up.
    pub behind: bool,
    pub debounce: Span,
}

pub fn value(state: &str, attempt: usize, now: Time) -> String {
    format!("{state}/{attempt}/{}", now.0)
}

pub fn plan(wake: &Wake, reason: &'static str, plan: &mut Plan) {
    let mut last = wake
        .object
        .annotation(names::WAKE)
        .unwrap_or_default()
        .split('/');
    let same_state = last.next() == Some(wake.state);
    let attempts: usize = last.next().and_then(|text| text.parse().ok()).unwrap_or(0);
    let at = Time(
        last.next()
            .and_then(|text| text.parse().ok())
            .filter(|at| *at <= plan.now.0)
            .unwrap_or(0),
    );
    let (attempt, due) = match RETRY_AFTER.get(attempts) {
        _ if !same_state => (0, at + wake.debounce),
        Some(delay) if wake.behind => (attempts + 1, at + *delay),
        _ => return,
    };
    if plan.reached(due) {
        plan.edit(
            wake.target,
            wake.object
                .edit()
                .set(names::WAKE, &value(wake.state, attempt, plan.now)),
            reason,
        );
    }
}
