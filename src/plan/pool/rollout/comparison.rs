//! Standalone mode: compares a group's members with its launch template, and notices changes and restarts.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::model::api::names;
use crate::model::api::rollout_state::{RolloutState, restarted_groups};
use crate::model::facts::course::Age;
use crate::model::facts::group::{Group, GroupSnapshot, Member};
use crate::model::facts::instance::{Instance, InstanceRead};
use crate::model::facts::lag;
use crate::model::facts::launch_template::{GroupTemplates, TemplateRef, TemplateVersion};
use crate::model::facts::meta::Meta;
use crate::model::facts::queue_address::QueueAddress;
use crate::model::facts::rollout_facts::RolloutFacts;
use crate::model::facts::scope::Scope;
use crate::model::facts::tracked_pool::TrackedPool;
use crate::model::ids::InstanceId;
use crate::model::text::line;
use crate::model::time::secs;
use crate::plan::Plan;
use crate::plan::pool::rollout::{changes, staleness};

/// A standalone agent's groups, with the policy that keeps their rollouts' state.
pub struct GroupsView<'a> {
    pub scope: &'a Scope,
    pub policy: &'a Meta,
    pub tracked: &'a TrackedPool,
    pub snapshot: &'a GroupSnapshot,
    pub instance_reads: &'a BTreeMap<InstanceId, Arc<InstanceRead>>,
    pub queues: &'a [QueueAddress],
    pub facts: &'a RolloutFacts,
}

/// The versions that have to be read: first those that the groups launch from.
pub fn versions_to_read(snapshot: &GroupSnapshot, policy: &Meta) -> Vec<TemplateRef> {
    let mut named = Vec::new();
    for group in &snapshot.groups {
        named.extend(
            group
                .shape
                .template
                .iter()
                .chain(&group.other_templates)
                .cloned(),
        );
    }
    named
        .extend(staleness::staying(snapshot).filter_map(|member| member.reported.template.clone()));
    named.extend(
        RolloutState::of_groups(policy)
            .values()
            .filter_map(last_seen),
    );
    named
}

fn last_seen(state: &RolloutState) -> Option<TemplateRef> {
    (!state.template.is_empty()).then(|| TemplateRef {
        id: state.template.clone(),
        version: state.baseline.to_string(),
    })
}

/// Where CAPA writes the versions, user data holds a join token. Anywhere else a change to it is a real one.
fn differs(old: &TemplateVersion, new: &TemplateVersion) -> bool {
    staleness::rolls(old, new)
        || old.other_settings != new.other_settings
        || (new.secret().is_none() && old.user_data_hash != new.user_data_hash)
}

/// One group, and the version that it launches from.
pub struct Comparison<'a> {
    pub view: &'a GroupsView<'a>,
    pub group: &'a Group,
    pub templates: &'a GroupTemplates,
    pub named: &'a TemplateRef,
    pub wanted: &'a TemplateVersion,
}

impl<'a> Comparison<'a> {
    pub fn members(&self) -> impl Iterator<Item = &'a Member> {
        staleness::staying(self.view.snapshot).filter(|member| *member.group == *self.group.name)
    }

    /// Says whether the state is up to date with the version.
    pub fn note_change(&self, state: &mut RolloutState, plan: &mut Plan) -> bool {
        match last_seen(state).map(|last| self.templates.versions.get(&last)) {
            Some(Some(Some(last))) if !differs(last, self.wanted) => {}
            Some(None) => {
                plan.reads.launch = true;
                return false;
            }
            _ => state.begin_anew(plan.now),
        }
        state.template.clone_from(&self.named.id);
        state.baseline = self.wanted.number;
        true
    }

    /// The same for restarts. A group that is new to us owes none.
    pub fn note_restart(&self, state: &mut RolloutState, plan: &mut Plan) -> bool {
        let policy = self.view.policy;
        let of_group = restarted_groups(policy)
            .remove(&self.group.name)
            .unwrap_or_default();
        let asked = [
            policy.annotation(names::RESTARTED_AT).unwrap_or_default(),
            &of_group,
        ];
        let known = state
            .restart
            .as_deref()
            .and_then(|known| known.split_once('\n'));
        let is_new = known.is_some_and(|(all, own)| {
            asked
                .iter()
                .zip([all, own])
                .any(|(asked, known)| !asked.is_empty() && line(asked, 100) != known)
        });
        if is_new {
            let view = self.view;
            let Some(time) =
                changes::after_launches(self.members(), view.instance_reads, view.snapshot, plan)
            else {
                return false;
            };
            state.restarted_at = time;
            state.begin_anew(plan.now);
        }
        state.restart = Some(asked.map(|value| line(value, 100)).join("\n"));
        true
    }

    pub fn age(
        &self,
        member: &Member,
        instance: &Instance,
        state: &RolloutState,
        plan: &mut Plan,
    ) -> Age {
        if instance.launched < state.restarted_at {
            return Age::Stale;
        }
        let from = member.reported.template.as_ref();
        let named = self
            .group
            .other_templates
            .iter()
            .find(|other| from.is_some_and(|from| from.id == other.id))
            .unwrap_or(self.named);
        let versions = &self.templates.versions;
        let (Some(Some(wanted)), Some(own)) = (
            versions.get(named),
            from.map_or(Some(&None), |from| versions.get(from)),
        ) else {
            plan.reads.launch |= plan.reached(self.templates.read_at + secs(1));
            return Age::Unread;
        };
        let is_different = match own {
            Some(own) => differs(own, wanted),
            None => staleness::shows_difference(instance, self.group, wanted),
        };
        if !is_different {
            return Age::Current;
        }
        // A new member may come of a change that the reads do not show yet.
        let may_be_ahead = member.not_before.is_some()
            && from.is_some_and(|from| from.id != named.id || from.number() > Some(wanted.number));
        let read_at = self.templates.read_at.min(self.view.snapshot.read_at);
        if may_be_ahead
            && member.since > state.noticed_at
            && !lag::shows(Some(read_at), member.since)
        {
            plan.reads.group |= plan.reached(self.view.snapshot.read_at + secs(2));
            plan.reads.launch |= plan.reached(self.templates.read_at + secs(2));
            return Age::Unread;
        }
        Age::Stale
    }
}
