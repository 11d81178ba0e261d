//! The loop that asks EC2 about instances. Reads that are wanted at the same time share calls.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use crate::agent::Agent;
use crate::model::facts::aws_identity::AwsIdentity;
use crate::model::facts::instance::{Instance, InstanceRead, InstanceState};
use crate::model::facts::scope::Scope;
use crate::model::failure::Fallible;
use crate::model::ids::{InstanceId, InstanceKey};
use crate::model::time::Time;
use crate::runtime::PassResult;

impl Agent {
    pub fn want_instance(&self, scope: &Scope, key: &InstanceKey) {
        if let Ok(aws_identity) = &scope.aws_identity {
            self.fleet
                .state
                .lock()
                .wanted(aws_identity)
                .instances
                .insert(key.clone());
            self.loops.inspect.wake(aws_identity);
        }
    }

    pub async fn inspect(&self, aws_identity: &AwsIdentity) -> PassResult {
        let account = self.cloud.account(aws_identity).await;
        let keys = std::mem::take(&mut self.fleet.state.lock().wanted(aws_identity).instances);
        let read_at = self.now();
        let answer = account
            .instances(&keys.iter().map(|key| key.id.clone()).collect::<Vec<_>>())
            .await;
        let answer = answer.map(BTreeMap::from_iter);
        self.take_in(aws_identity, &keys, read_at, answer)?;
        // In a burst, the next read is worth filling up.
        if keys.len() > 1 && self.damper.is_on() {
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
        Ok(None)
    }

    fn take_in(
        &self,
        aws_identity: &AwsIdentity,
        keys: &BTreeSet<InstanceKey>,
        read_at: Time,
        answer: Fallible<BTreeMap<InstanceId, Instance>>,
    ) -> Fallible {
        let mut fleet = self.fleet.state.lock();
        let was_failing = std::mem::replace(
            &mut fleet.wanted(aws_identity).instance_reads_failing,
            answer.is_err(),
        );
        match &answer {
            Ok(found) => {
                for key in keys {
                    let mut instance_read = InstanceRead {
                        read_at,
                        since: read_at,
                        instance: found.get(&key.id).cloned(),
                    };
                    match fleet.instance_reads.get(key) {
                        // Termination is final, whatever a lagging read says, and also once EC2 has forgotten the id.
                        Some(old) if old.instance_state() == Some(InstanceState::Terminated) => {
                            instance_read = InstanceRead {
                                read_at,
                                ..(**old).clone()
                            }
                        }
                        Some(old) if old.instance_state() == instance_read.instance_state() => {
                            instance_read.since = old.since
                        }
                        _ => {}
                    }
                    fleet
                        .instance_reads
                        .insert(key.clone(), Arc::new(instance_read));
                }
            }
            Err(_) => fleet
                .wanted(aws_identity)
                .instances
                .extend(keys.iter().cloned()),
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
