//! When the policies of the chosen nodes let them leave.

use std::collections::BTreeMap;

use super::placement::Placement;
use crate::model::api::forecast::PolicyWindow;
use crate::model::api::frozen::Frozen;
use crate::model::api::policy_status::DisruptionReport;
use crate::model::facts::objects::Policy;
use crate::model::facts::scope::{Owner, PoolStage, Scope};
use crate::model::ids::Key;
use crate::model::time::Time;
use crate::plan::Plan;
use crate::plan::admission::report::add_calendar;

/// A policy that has neither windows nor a freeze has nothing to say.
pub fn of(chosen: &[Placement], now: Time) -> Vec<PolicyWindow> {
    let policies = chosen
        .iter()
        .filter_map(|placement| placement.policy.as_ref());
    let mut windows = Vec::new();
    for (key, policy) in BTreeMap::from_iter(policies.map(|policy| (&policy.meta.key, policy))) {
        let mut report = DisruptionReport::default();
        add_calendar(&mut report, &scope_of(policy), &mut Plan::new(now));
        let message = report.notes().join("; ");
        if !message.is_empty() {
            windows.push(PolicyWindow {
                policy: key.to_string(),
                frozen: report.frozen,
                window_open: report.window_open,
                next_window: report.next_window,
                message,
            });
        }
    }
    windows
}

/// A calendar needs only the settings and the freeze.
fn scope_of(policy: &Policy) -> Scope {
    Scope {
        stage: PoolStage::Active,
        paused: false,
        is_policy_unread: false,
        frozen: Frozen::of(&policy.meta),
        policy: None,
        settings: policy.settings.clone(),
        cluster_key: Key::default(),
        cluster: None,
        aws_name: String::new(),
        aws_identity: Err(String::new()),
        owner: Owner::Machine,
    }
}
