//! The loop that asks EC2 about instances. Reads that are wanted at the same time share calls.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::Agent;
use crate::model::access::Access;
use crate::model::cloud::{Inspection, Instance, Power};
use crate::model::failure::Fallible;
use crate::model::ids::{InstanceId, InstanceKey};
use crate::model::time::Time;
use crate::model::view::Scope;
use crate::runtime::PassResult;

impl Agent {
    pub(super) fn want_instance(&self, scope: &Scope, key: &InstanceKey) {
        if let Ok(access) = &scope.access {
            self.fleet
                .state
                .lock()
                .wanted(access)
                .instances
                .insert(key.clone());
            self.loops.inspect.wake(access);
        }
    }

    pub(super) async fn inspect(&self, access: &Access) -> PassResult {
        let account = self.cloud.account(access).await;
        let keys = std::mem::take(&mut self.fleet.state.lock().wanted(access).instances);
        let read_at = self.now();
        let answer = account
            .instances(&keys.iter().map(|key| key.id.clone()).collect::<Vec<_>>())
            .await;
        let answer = answer.map(BTreeMap::from_iter);
        self.take_in(access, &keys, read_at, answer)?;
        // In a burst, the next read is worth filling up.
        if keys.len() > 1 && self.rush.is_on() {
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
        Ok(None)
    }

    fn take_in(
        &self,
        access: &Access,
        keys: &BTreeSet<InstanceKey>,
        read_at: Time,
        answer: Fallible<BTreeMap<InstanceId, Instance>>,
    ) -> Fallible {
        let mut fleet = self.fleet.state.lock();
        let was_failing = std::mem::replace(
            &mut fleet.wanted(access).inspections_failing,
            answer.is_err(),
        );
        match &answer {
            Ok(found) => {
                for key in keys {
                    let mut inspection = Inspection {
                        read_at,
                        since: read_at,
                        instance: found.get(&key.id).cloned(),
                    };
                    match fleet.inspections.get(key) {
                        // Termination is final, whatever a lagging read says, and also once EC2 has forgotten the id.
                        Some(old) if old.power() == Some(Power::Terminated) => {
                            inspection = Inspection {
                                read_at,
                                ..(**old).clone()
                            }
                        }
                        Some(old) if old.power() == inspection.power() => {
                            inspection.since = old.since
                        }
                        _ => {}
                    }
                    fleet.inspections.insert(key.clone(), Arc::new(inspection));
                }
            }
            Err(_) => fleet.wanted(access).instances.extend(keys.iter().cloned()),
        }
        if answer.is_ok() || !was_failing {
            keys.iter()
                .filter_map(|key| fleet.home(&key.id))
                .for_each(|pool| self.loops.pool.wake(pool));
            drop(fleet);
            keys.iter().for_each(|key| self.wake_instance(key));
        }
        answer.map(drop)
    }
}
