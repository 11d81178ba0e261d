//! What has changed between two reads of a pool's groups.

use crate::model::facts::group::{GroupMember, GroupSnapshot, HookSet};
use crate::model::facts::hook::Hook;
use crate::model::facts::launch_template::TemplateRef;
use crate::model::facts::lifecycle::Lifecycle;
use crate::model::facts::tracked_pool::TrackedPool;
use crate::model::ids::InstanceId;
use crate::model::time::{Span, Time, secs};

/// Hooks read this shortly before a wait began are taken to be those that hold it.
const HOOKS_KEEP: Span = secs(5);

/// The changes that somebody has to act on.
#[derive(Debug, Default, PartialEq)]
pub struct Difference {
    /// Members that have come, gone or changed.
    pub changed: Vec<InstanceId>,
    /// Those of them that are about to be cordoned.
    pub leaving: Vec<InstanceId>,
    /// Out of the warm pool, so that their last known state, stopped, is no longer to be believed.
    pub promoted: Vec<InstanceId>,
    /// The changes that a message should have announced.
    pub news: Vec<News>,
    /// The groups themselves are other ones, as in a first read.
    pub regrouped: bool,
    pub templates_changed: bool,
}

/// A change that counts as a repair if only the resync finds it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum News {
    WaitingHook,
    NewInstance,
    GoneInstance,
}

impl News {
    pub fn label(self) -> &'static str {
        match self {
            Self::WaitingHook => "waiting_hook",
            Self::NewInstance => "new_instance",
            Self::GoneInstance => "gone_instance",
        }
    }
}

impl Difference {
    pub fn between(old: Option<&GroupSnapshot>, new: Option<&GroupSnapshot>) -> Self {
        let mut difference = Self {
            regrouped: old.map(names) != new.map(names),
            templates_changed: old
                .is_some_and(|old| templates(old) != new.map(templates).unwrap_or_default()),
            ..Self::default()
        };
        for (id, member) in new.iter().flat_map(|new| &new.members) {
            let before = old
                .and_then(|old| old.members.get(id))
                .map(|member| &member.reported);
            if before != Some(&member.reported) {
                difference.add(
                    id,
                    before.map(|before| before.lifecycle),
                    member.reported.lifecycle,
                );
            }
        }
        for (id, member) in old.iter().flat_map(|old| &old.members) {
            if new.is_some_and(|new| new.members.contains_key(id)) {
                continue;
            }
            difference.changed.push(id.clone());
            // A terminating instance's end is expected, and needs no message.
            if !member.reported.lifecycle.stage.is_terminating() {
                difference.news.push(News::GoneInstance);
            }
        }
        difference
    }

    fn add(&mut self, id: &InstanceId, before: Option<Lifecycle>, now: Lifecycle) {
        self.changed.push(id.clone());
        if now.stage.is_terminating() || (now.stage.runs_terminate_hooks() && now.is_waiting()) {
            self.leaving.push(id.clone());
        }
        if before.is_some_and(|before| before.stage.is_warm()) && !now.stage.is_warm() {
            self.promoted.push(id.clone());
        }
        if now.is_waiting() && before != Some(now) {
            self.news.push(News::WaitingHook);
        } else if before.is_none() {
            self.news.push(News::NewInstance);
        }
    }

    pub fn outdates_hooks(&self, hooks: Option<&HookSet>, read_at: Time) -> bool {
        let are_recent = hooks.is_some_and(|hooks| hooks.read_at >= read_at - HOOKS_KEEP);
        self.regrouped || (self.news.contains(&News::WaitingHook) && !are_recent)
    }
}

fn names(snapshot: &GroupSnapshot) -> Vec<&String> {
    snapshot.groups.iter().map(|group| &group.name).collect()
}

fn templates(snapshot: &GroupSnapshot) -> Vec<&Option<TemplateRef>> {
    snapshot
        .groups
        .iter()
        .map(|group| &group.shape.template)
        .collect()
}

/// The hooks that could lapse unseen if their message were lost: the groups are unread for a third of their timeout.
pub fn hooks_at_risk(tracked: &TrackedPool, now: Time) -> Vec<&Hook> {
    let Some(snapshot) = &tracked.snapshot else {
        return Vec::new();
    };
    let is_short = |hook: &&Hook| {
        hook.timeout != Hook::UNKNOWN_TIMEOUT && hook.heartbeat_pace() <= now - snapshot.read_at
    };
    tracked.all_hooks().filter(is_short).collect()
}

/// Standalone: whether the tagged instances have to be listed again, and not only asked where they are.
pub fn is_listing_due(tracked: &TrackedPool, resync: Span, now: Time) -> bool {
    tracked.members_read_at < Some(now - resync / 2)
}

/// While a warm pool cannot be read, a member that its group no longer lists may be in it, and stays as it was last seen.
pub fn possibly_warm(
    previous: Option<&GroupSnapshot>,
    group: &str,
    listed: &[GroupMember],
) -> Vec<GroupMember> {
    let members = previous
        .iter()
        .flat_map(|snapshot| snapshot.members.values());
    let staying = members.filter(|member| {
        &*member.group == group && !member.reported.lifecycle.stage.is_terminating()
    });
    staying
        .map(|member| member.reported.clone())
        .filter(|known| listed.iter().all(|member| member.id != known.id))
        .collect()
}
