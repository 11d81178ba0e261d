//! `protectDeletion`: in some stories the `Shared` pool `batch` is deleted just after its policy, as by one command.

use lab::aws::Group;
use lab::kube::items;
use poolwarden::internals::names::capa;
use poolwarden::internals::{DeletionProtection, Provision};
use serde_json::{Value, json};

use crate::fleet::Fleet;
use crate::scenario::Sim;
use crate::store::text;

const POOL: &str = "batch";
const CAPI_FINALIZER: &str = "machinepool.cluster.x-k8s.io";

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Deletion {
    #[default]
    NotAsked,
    UnderWay,
    Done,
}

pub fn protection_of(group: &Group) -> DeletionProtection {
    let level = group.settings.get("DeletionProtection");
    level.map_or(DeletionProtection::None, |level| {
        DeletionProtection::parse(text(level))
    })
}

impl Sim {
    pub fn protects_deletion(&self, pool: &str) -> bool {
        pool == POOL && self.fleet == Fleet::TwoPools
    }

    pub fn is_of_deleted_pool(&self, id: &str) -> bool {
        self.deletion != Deletion::NotAsked && self.aws.instances[id].group.as_deref() == Some(POOL)
    }

    /// The only writes that a `Shared` group may get.
    pub fn is_for_deletion(&self, write: &Provision) -> bool {
        match write {
            Provision::SetProtection { group, .. } => self.protects_deletion(group),
            Provision::Resize { group, .. } => group == POOL && self.deletion != Deletion::NotAsked,
            _ => false,
        }
    }

    pub fn maybe_delete_pool(&mut self) {
        if !self.protects_deletion(POOL) || self.random.u8(..3) == 0 {
            return;
        }
        self.tell(format_args!("{POOL} is deleted"));
        self.deletion = Deletion::UnderWay;
        for (plural, finalizer) in [
            ("machinepools", CAPI_FINALIZER),
            ("awsmachinepools", capa::POOL_FINALIZER),
        ] {
            self.edit_finalizers(plural, |held| held.push(finalizer.into()));
            self.kube.delete(plural, POOL, &Value::Null).unwrap();
        }
    }

    /// Plays CAPA, which force-deletes the group the moment that AWS lets it, and then Cluster API.
    pub fn run_pool_deletion(&mut self) {
        if self.deletion != Deletion::UnderWay {
            return;
        }
        if protection_of(self.aws.group(POOL)) != DeletionProtection::None {
            if self.clock.is_some() && !self.faults.crashed && self.random.u8(..40) == 0 {
                self.count("crashes in a pool's deletion");
                self.faults.crashed = true;
            }
            return;
        }
        let mut instances = self.aws.instances.keys();
        let undrained = instances
            .find(|id| self.is_of_deleted_pool(id) && self.has_pods(id))
            .cloned();
        self.promise(
            undrained.is_none(),
            format_args!("the group of {undrained:?} was force-deleted while that had pods"),
        );
        self.edit_finalizers("awsmachinepools", |held| {
            held.retain(|name| name != capa::POOL_FINALIZER)
        });
        if self.kube.get("awsmachinepools", POOL).is_none() {
            self.edit_finalizers("machinepools", |held| {
                held.retain(|name| name != CAPI_FINALIZER)
            });
            self.count("Shared pools deleted");
            self.deletion = Deletion::Done;
        }
    }

    fn edit_finalizers(&mut self, plural: &'static str, change: impl FnOnce(&mut Vec<Value>)) {
        let Some(object) = self.kube.get(plural, POOL) else {
            return;
        };
        let mut held = items(&object["metadata"]["finalizers"]).to_vec();
        change(&mut held);
        self.kube
            .patch(plural, POOL, &json!({"metadata": {"finalizers": held}}))
            .unwrap();
    }

    pub fn protection_left(&self) -> Option<String> {
        let protected = self
            .aws
            .groups
            .iter()
            .find(|group| protection_of(group) != DeletionProtection::None);
        protected.map(|group| format!("{} keeps its deletion protection", group.name))
    }
}
