//! An infrastructure pool that has marks of ours, and that no MachinePool refers to any more.
//!
//! One that we had taken over stays paused, or CAPA would run its group by a MachinePool that has moved on.

use std::sync::Arc;

use serde_json::json;

use crate::model::action::ObjectWrite;
use crate::model::api::names;
use crate::model::api::names::{capa, capi};
use crate::model::facts::group::{DeletionProtection, Group};
use crate::model::facts::objects::Policy;
use crate::model::facts::pool::InfraPool;
use crate::model::provision::Provision;
use crate::model::time::{Span, Time, secs};
use crate::plan::Plan;
use crate::plan::hooks::in_spec::has_only_ours;

const POLL: Span = secs(3);
const REASON: &str = "no MachinePool refers to it";

/// One such pool, and the policy that has claimed it.
pub struct Stray {
    pub infra: Arc<InfraPool>,
    pub policy: Option<Arc<Policy>>,
}

/// What AWS has of it that is its cluster's.
#[derive(Default)]
pub struct Remains {
    pub group: Option<Group>,
    pub template: Option<String>,
    /// An instance of the group may have pods to lose. To its former pool it is detached, and so gets a drain.
    pub is_draining: bool,
}

impl Stray {
    fn is_ours_to_delete(&self) -> bool {
        let is_released = self
            .policy
            .as_ref()
            .is_some_and(|policy| policy.meta.has(names::RELEASED));
        self.infra.is_held() && self.infra.meta.is_deleting() && !is_released
    }

    fn is_policy_staying(&self) -> bool {
        self.policy
            .as_ref()
            .is_some_and(|policy| !policy.is_leaving())
    }

    /// Whether `plan` goes by its remains.
    pub fn needs_reads(&self) -> bool {
        self.is_ours_to_delete() || self.infra.has_our_protection()
    }
}

pub fn plan(stray: &Stray, remains: &Remains, now: Time) -> Plan {
    let (infra, mut plan) = (&stray.infra, Plan::new(now));
    if let Some(group) = remains.group.as_ref().filter(|_| stray.needs_reads()) {
        plan.wake_at(now + POLL);
        let patience = stray
            .policy
            .as_ref()
            .map_or(Span::ZERO, |policy| policy.settings.drain.timeout);
        let may_wait = infra
            .meta
            .deletion
            .map_or(stray.is_policy_staying(), |at| now < at + patience);
        if group.deleting || (remains.is_draining && may_wait) {
            return plan;
        }
        let name = group.name.clone();
        if infra.has_our_protection() && group.protection == DeletionProtection::AgainstForce {
            plan.act(
                Provision::SetProtection {
                    group: name,
                    protection: DeletionProtection::None,
                },
                REASON,
            );
            return plan;
        }
        if stray.is_ours_to_delete() {
            plan.act(
                Provision::DeleteGroup {
                    group: name,
                    force: true,
                },
                REASON,
            );
            return plan;
        }
    }
    let mut edit = infra
        .meta
        .edit()
        .remove_finalizer(names::DELETION_PROTECTION);
    if stray.is_ours_to_delete() {
        if let Some(template) = remains.template.clone() {
            plan.act(Provision::DeleteTemplate { template }, REASON);
            plan.wake_at(now + POLL);
            return plan;
        }
        edit = edit
            .remove_finalizer(names::FINALIZER)
            .remove_finalizer(capa::POOL_FINALIZER);
    } else if !infra.is_held() || !stray.is_policy_staying() {
        if infra.meta.has(names::INJECTED_HOOK) && infra.hooks.is_some() && has_only_ours(infra) {
            let body = json!({"spec": {"lifecycleHooks": null}});
            plan.act(
                ObjectWrite::Patch {
                    target: infra.target(),
                    of: infra.meta.clone(),
                    body,
                },
                REASON,
            );
            return plan;
        }
        edit = edit.remove_finalizer(names::FINALIZER);
        for mark in [
            capi::PAUSED,
            names::POLICY,
            names::WAKE,
            names::OWNED_HOOKS,
            names::INJECTED_HOOK,
            names::ROLLOUT_STATE,
        ] {
            edit = edit.unset(mark);
        }
    }
    plan.edit(infra.target(), edit, REASON);
    plan
}
