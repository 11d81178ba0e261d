//! Decides whose a notice is, and passes it to the loops that it concerns.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::agent::Agent;
use crate::model::api::retirement::{Cause, CauseKind};
use crate::model::facts::group::Stage;
use crate::model::facts::hook::{self, Transition};
use crate::model::facts::instance::InstanceState;
use crate::model::facts::instance_view::{InstanceView, Membership};
use crate::model::facts::notice::{Event, Notice};
use crate::model::facts::scope::PoolStage;
use crate::model::failure::Class;
use crate::model::ids::{InstanceId, InstanceKey, Key};
use crate::model::time::{Time, mins, secs};
use crate::plan::retire::causes::demand::LAG;
use crate::runtime::backoff;

/// How long a message is held, well within SQS's default visibility timeout. After that it comes back by itself.
pub const PATIENCE: Duration = Duration::from_secs(10);

/// In rising order of caution: a message with several parts gets the last of their fates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Routing {
    Foreign,
    /// Stored, or it can be read back from AWS.
    Handled,
    /// It may be ours, but some pool could not be read.
    Undecided,
    /// Ours, and not stored yet.
    Unsaved,
}

impl Agent {
    pub async fn route(&self, notice: &Notice) -> Routing {
        let now = self.now();
        let cause = |kind| Cause {
            event_id: notice.id.clone(),
            ..Cause::new(kind, notice.time.unwrap_or(now), now)
        };
        match &notice.event {
            Event::Test => Routing::Handled,
            Event::Other => Routing::Foreign,
            Event::Activity { group } | Event::Refresh { group } => {
                let pools = self.pools_with_group(group, notice);
                pools
                    .iter()
                    .for_each(|pool| self.want_group(pool, false, None));
                pools
                    .iter()
                    .filter(|_| matches!(notice.event, Event::Refresh { .. }))
                    .for_each(|pool| self.loops.launch.wake(pool));
                if pools.is_empty() {
                    Routing::Foreign
                } else {
                    Routing::Handled
                }
            }
            Event::Hook {
                group,
                instance,
                name,
                transition,
                to_warm_pool,
            } => {
                let kind = if *to_warm_pool {
                    CauseKind::WarmPoolReturn
                } else {
                    CauseKind::Termination
                };
                let leaving = (*transition == Transition::Terminating).then(|| Cause {
                    id: Some(name.clone()),
                    ..cause(kind)
                });
                if self.config.standalone.is_some() {
                    return self
                        .hook_heard(notice, (group, name, *transition), instance, leaving)
                        .await;
                }
                let pools = self.pools_with_group(group, notice);
                let fired = pools
                    .iter()
                    .map(|pool| self.hook_fired(notice, pool, instance, name, leaving.clone()));
                futures::future::join_all(fired)
                    .await
                    .into_iter()
                    .max()
                    .unwrap_or(Routing::Foreign)
            }
            Event::State { instance, state } => {
                let views = match state {
                    InstanceState::Running => {
                        self.place(instance, notice, now).await.unwrap_or_default()
                    }
                    _ => self.owners(instance, notice).await,
                };
                views.iter().for_each(|view| {
                    self.state_changed(view, *state, cause(CauseKind::InstanceDown))
                });
                if views.is_empty() {
                    Routing::Foreign
                } else {
                    Routing::Handled
                }
            }
            Event::Warning { instance, kind } => {
                let cause = cause(*kind);
                let deadline = (*kind != CauseKind::Rebalance).then_some(cause.time + mins(2));
                self.deliver(instance, notice, Cause { deadline, ..cause })
                    .await
            }
            Event::ScheduledChange {
                arn,
                start,
                entities,
            } => {
                let change = |closed| Cause {
                    id: Some(arn.clone()),
                    deadline: *start,
                    withdrawn: closed,
                    ..cause(CauseKind::ScheduledChange)
                };
                let deliveries = entities
                    .iter()
                    .map(|entity| self.deliver(&entity.instance, notice, change(entity.closed)));
                futures::future::join_all(deliveries)
                    .await
                    .into_iter()
                    .max()
                    .unwrap_or(Routing::Foreign)
            }
        }
    }

    fn pools_with_group(&self, group: &str, notice: &Notice) -> Vec<Key> {
        let fleet = self.fleet.state.lock();
        let named = fleet.pools.iter().filter(|(_, tracked)| {
            tracked
                .group_names
                .as_ref()
                .is_some_and(|names| names.iter().any(|name| name == group))
        });
        let ours = named.filter(|(_, tracked)| {
            tracked.may_concern(notice)
                && tracked
                    .group_failure
                    .as_ref()
                    .is_none_or(|failure| failure.class != Class::Invalid)
        });
        ours.map(|(key, _)| key.clone()).collect()
    }

    /// Another's hook also tells us that the instance is leaving, but its message stays theirs.
    pub async fn hook_fired(
        &self,
        notice: &Notice,
        pool: &Key,
        id: &InstanceId,
        hook: &str,
        leaving: Option<Cause>,
    ) -> Routing {
        let is_launch = leaving.is_none();
        let is_followed = self.follow_hook(pool, id, leaving);
        let hooks = self
            .fleet
            .state
            .lock()
            .pools
            .get(pool)
            .and_then(|tracked| tracked.hooks.clone());
        let defined = hooks.as_ref().and_then(|hooks| {
            hooks
                .by_group
                .values()
                .flatten()
                .find(|defined| defined.name == hook)
        });
        if defined.is_none() {
            self.loops.describe.wake(pool);
        }
        let served = self.pool_scope(pool).is_some_and(|scope| match defined {
            Some(defined) => self.serves(&scope, defined),
            None => hook::is_served_by_name(hook, &scope.settings.hooks),
        });
        if served && !is_followed {
            self.read_until_waiting(pool, id, is_launch, notice.time)
                .await;
        }
        if served {
            Routing::Handled
        } else {
            Routing::Foreign
        }
    }

    fn view_in(&self, pool: &Key, id: &InstanceId) -> Option<InstanceView> {
        let view = self.view(&InstanceKey::new(&pool.namespace, id));
        view.filter(|view| view.scope.pool_name.as_ref() == Some(&pool.name))
    }

    /// Says whether a planner now keeps reading the group for this hook.
    fn follow_hook(&self, pool: &Key, id: &InstanceId, leaving: Option<Cause>) -> bool {
        let view = self.view_in(pool, id);
        if view.as_ref().is_some_and(|view| {
            view.is_waiting() && view.stage().is_some_and(Stage::is_terminating)
        }) {
            return true;
        }
        // The cordon goes out on cached identity. Anything more waits for the read.
        let cached = view.filter(|view| {
            !view.is_down()
                && (view.member().is_some()
                    || (view.membership == Membership::Unknown && view.has_pair()))
        });
        let noted = cached
            .zip(leaving)
            .map(|(view, cause)| self.note(&view, cause));
        self.want_group(pool, false, None);
        noted.is_some()
    }

    /// AWS's reads lag behind its events, and a short hook would lapse before the resync found it.
    async fn read_until_waiting(
        &self,
        pool: &Key,
        id: &InstanceId,
        is_launch: bool,
        fired: Option<Time>,
    ) {
        let last_chance = fired.map_or(self.now(), |time| time.min(self.now())) + LAG;
        for delay in backoff(Duration::from_secs(2)).skip(2) {
            let shown = self
                .view_in(pool, id)
                .and_then(|view| Some((view.stage()?, view.is_waiting())));
            let is_seen = shown.is_some_and(|(stage, waiting)| match stage {
                _ if is_launch => waiting || stage == Stage::InService || stage.is_terminating(),
                _ => waiting && stage != Stage::Pending,
            });
            if is_seen || self.now() > last_chance {
                return;
            }
            self.want_group(pool, false, None);
            tokio::time::sleep(delay).await;
        }
    }

    fn state_changed(&self, view: &InstanceView, state: InstanceState, cause: Cause) {
        if view.instance_state() == Some(state) || view.is_gone() {
            return;
        }
        let expected =
            view.stage()
                .is_some_and(|stage| stage.is_terminating() || stage.is_warm())
                || view.record.as_ref().is_some_and(|record| {
                    record.status.drained_at.is_some() && !record.is_finished()
                });
        if !state.is_up() && !expected {
            self.note(view, cause);
        }
        // Nothing is waiting to hear that a drained instance has begun to shut down.
        if !(expected
            && state == InstanceState::ShuttingDown
            && view
                .record
                .as_ref()
                .is_some_and(|record| record.status.drained_at.is_some()))
        {
            self.want_instance(&view.scope, &view.key);
        }
    }

    /// For causes that AWS cannot be asked about later.
    async fn deliver(&self, id: &InstanceId, notice: &Notice, cause: Cause) -> Routing {
        let Some(views) = self.place(id, notice, cause.noticed_at).await else {
            return Routing::Undecided;
        };
        let stored: Vec<_> = views
            .iter()
            .filter(|view| !view.is_gone())
            .filter_map(|view| self.note(view, cause.clone()))
            .collect();
        match tokio::time::timeout(PATIENCE, futures::future::try_join_all(stored)).await {
            _ if views.is_empty() => Routing::Foreign,
            Ok(Ok(_)) => Routing::Handled,
            _ => Routing::Unsaved,
        }
    }

    /// Every namespace with a claim on the instance gets the notice, so none can take it from another.
    async fn owners(&self, id: &InstanceId, notice: &Notice) -> Vec<InstanceView> {
        let management = &self.management;
        let mut namespaces: BTreeSet<String> = self
            .fleet
            .state
            .lock()
            .home(id)
            .map(|pool| pool.namespace.clone())
            .into_iter()
            .collect();
        namespaces.extend(
            management
                .aws_machines
                .find(id.as_str())
                .iter()
                .map(|aws| aws.meta.key.namespace.clone()),
        );
        namespaces.extend(
            management
                .machines
                .find(id.as_str())
                .iter()
                .map(|machine| machine.meta.key.namespace.clone()),
        );
        namespaces.extend(
            self.cases
                .lock()
                .keys()
                .filter(|key| key.id == *id)
                .map(|key| key.namespace.clone()),
        );
        let mut owners = Vec::new();
        for view in namespaces
            .iter()
            .filter_map(|namespace| self.view(&InstanceKey::new(namespace, id)))
        {
            let Ok(aws_identity) = &view.scope.aws_identity else {
                continue;
            };
            let by_pool = self
                .fleet
                .state
                .lock()
                .tracked(&view.scope)
                .map(|tracked| tracked.may_concern(notice));
            let concerned = match by_pool {
                Some(concerned) => concerned,
                None => {
                    view.scope.stage != PoolStage::Orphaned
                        && notice.is_from(
                            self.cloud.account(aws_identity).await.id().as_deref(),
                            &aws_identity.region,
                        )
                }
            };
            owners.extend(concerned.then_some(view));
        }
        owners
    }

    /// The instance's owners, or none once every roster is newer than the notice. `None` if that takes too long.
    async fn place(
        &self,
        id: &InstanceId,
        notice: &Notice,
        received: Time,
    ) -> Option<Vec<InstanceView>> {
        let horizon = notice
            .time
            .map_or(received, |time| (time + secs(5)).min(received));
        let search = async {
            let mut asked = false;
            loop {
                let surveyed = self.fleet.surveyed.notified();
                let behind: BTreeSet<_> = {
                    let fleet = self.fleet.state.lock();
                    let pools = fleet.pools.values().filter(|tracked| {
                        tracked.may_concern(notice) && tracked.surveyed_at < Some(horizon)
                    });
                    pools
                        .map(|tracked| &tracked.source.aws_identity)
                        .collect::<BTreeSet<_>>()
                        .into_iter()
                        .cloned()
                        .collect()
                };
                let owners = self.owners(id, notice).await;
                if !owners.is_empty() || behind.is_empty() {
                    return owners;
                }
                if !std::mem::replace(&mut asked, true) {
                    behind
                        .iter()
                        .for_each(|aws_identity| self.loops.sweep.wake(aws_identity));
                }
                surveyed.await;
            }
        };
        tokio::time::timeout(PATIENCE, search).await.ok()
    }
}
