//! What one admission goes by.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::departure::Departure;
use crate::model::api::policy::Settings;
use crate::model::api::retirement::{CauseKind, Phase, Record};
use crate::model::facts::activity::Activities;
use crate::model::facts::group::{Group, Member};
use crate::model::facts::lag::LAG;
use crate::model::facts::launch_template::Refresh;
use crate::model::facts::lifecycle::{HookStep, Lifecycle, Stage};
use crate::model::facts::machine::Machine;
use crate::model::facts::scope::{Owner, Scope};
use crate::model::facts::workload::Node;
use crate::model::failure::Failure;
use crate::model::ids::InstanceId;
use crate::model::time::{Span, Time, secs};
use crate::plan::admission::departure::is_repair;
use crate::plan::admission::wear_memory::WearMemory;

/// If a deleted Machine is to be replaced at all, its MachineSet has made the next by then.
const MACHINE_SET_REACTS: Span = secs(10);

/// One pool, or one cluster's Machines outside pools, at one moment.
#[derive(Clone, Debug)]
pub struct AdmissionView {
    pub scope: Scope,
    pub budgets: Vec<Budget>,
    /// Why the members or their Nodes are not known.
    pub unseen: Option<String>,
    /// The watch of the policies or of the Retirements is down, so a freeze or an admission could be missed.
    pub is_unwatched: bool,
    /// `None` for Machines outside pools, which are watched.
    pub members_read_at: Option<Time>,
    /// The cluster's drains that run, wait for their turn or have been admitted.
    pub drains: usize,
    pub memory: WearMemory,
}

/// The instances that share one `maxNodes`: a MachinePool's, a standalone group's or a MachineDeployment's.
#[derive(Clone, Debug)]
pub struct Budget {
    /// Empty for a MachinePool.
    pub name: String,
    pub scope: Scope,
    /// Or why it cannot be read. Machines outside pools have none, and no reason.
    pub desired: Result<i32, Option<Failure>>,
    pub occupants: Vec<Occupant>,
    /// The capacities that admitted departures expect back, each with the time until which that counts.
    pub expected: Vec<(i32, Time)>,
    /// The instances that have ended somebody's wait for a replacement.
    pub claimed: BTreeSet<String>,
    /// By group.
    pub activities: BTreeMap<String, Activities>,
    /// With the time of their read. `None` in standalone mode, where they come with the activities.
    pub refreshes: Option<(Time, Vec<Refresh>)>,
    /// When the last repair or remediation that has ended was admitted.
    pub repaired_at: Option<Time>,
    /// For an EKS managed node group: whether EKS repairs it, or why that is unknown.
    pub eks_repairs: Option<Result<bool, String>>,
    /// The poll of status checks has not been made yet, or has failed.
    pub lacks_statuses: bool,
}

/// An instance as a budget counts it.
#[derive(Clone, Debug)]
pub struct Occupant {
    /// `None` for a Machine that has no instance yet.
    pub id: Option<InstanceId>,
    /// `None` once its group no longer lists it.
    pub lifecycle: Option<Lifecycle>,
    pub weight: i32,
    pub zone: String,
    pub launched: Option<Time>,
    /// When EC2 was last asked about it.
    pub described_at: Option<Time>,
    /// Since when a status check has failed.
    pub impaired_since: Option<Time>,
    /// The first read that showed that state, or when its Machine was made.
    pub since: Time,
    /// The same, if this process has seen it enter the state.
    pub entered_at: Option<Time>,
    pub is_scaled_in: bool,
    pub node: Option<Arc<Node>>,
    pub departure: Option<Departure>,
}

impl Budget {
    pub fn new(name: &str, scope: &Scope, groups: &[&Group]) -> Self {
        let unread = groups.iter().find_map(|group| group.desired_unread.clone());
        Self {
            name: name.to_owned(),
            scope: scope.clone(),
            desired: match unread {
                None if !groups.is_empty() => Ok(groups.iter().map(|group| group.desired).sum()),
                why => Err(why),
            },
            occupants: Vec::new(),
            expected: Vec::new(),
            claimed: BTreeSet::new(),
            activities: BTreeMap::new(),
            refreshes: None,
            repaired_at: None,
            eks_repairs: None,
            lacks_statuses: false,
        }
    }

    /// A desired capacity that may not be read is done without. One that got no answer is waited for.
    pub fn unanswered(&self) -> Option<String> {
        let failure = self.desired.as_ref().err()?.as_ref()?;
        failure.is_transient().then(|| failure.to_string())
    }

    /// Why repair is not ours to do here.
    pub fn left_to_eks(&self) -> Option<String> {
        match self.eks_repairs.as_ref()? {
            Ok(false) => None,
            Ok(true) => Some("EKS repairs this node group".into()),
            Err(why) => Some(format!(
                "cannot tell whether EKS repairs this node group: {why}"
            )),
        }
    }

    pub fn departures(&self) -> impl Iterator<Item = &Departure> {
        self.occupants
            .iter()
            .filter_map(|occupant| occupant.departure.as_ref())
    }

    /// Takes in what a Retirement of its pool, open or finished, leaves behind.
    pub fn recall(&mut self, record: &Record) {
        let status = &record.status;
        self.claimed.extend(status.replaced_by.clone());
        let Some(admission) = status
            .admission
            .as_ref()
            .filter(|admission| admission.group == self.name)
        else {
            return;
        };
        if status.phase == Phase::Completed && is_repair(record) {
            self.repaired_at = self.repaired_at.max(Some(admission.time));
        }
        // Nothing tells a MachineDeployment that scales in from one that replaces, and a Machine without one is not replaced.
        let may_be_for_good = self.scope.owner == Owner::Machine
            && (self.name.is_empty() || status.cause == Some(CauseKind::MachineDeleted));
        let until = match status.finished_at {
            None => Time::NEVER,
            Some(_) if status.phase != Phase::Completed => return,
            Some(end) if may_be_for_good => end + MACHINE_SET_REACTS,
            Some(end) => end + self.scope.settings.hooks.launch_timeout,
        };
        self.expected.push((admission.capacity, until));
    }
}

impl Occupant {
    pub fn of_member(member: &Member, node: Option<Arc<Node>>) -> Self {
        Self {
            lifecycle: Some(member.reported.lifecycle),
            weight: member.reported.weight,
            zone: member.reported.zone.clone(),
            since: member.since,
            entered_at: member.not_before.map(|_| member.since),
            is_scaled_in: member.is_scaled_in,
            ..Self::unlisted(Some(member.reported.id.clone()), node)
        }
    }

    /// A deleted Machine is in service for as long as our hooks hold it and its departure has not been admitted.
    pub fn of_machine(
        machine: &Machine,
        node: Option<Arc<Node>>,
        departure: Option<Departure>,
    ) -> Self {
        let is_admitted = departure.as_ref().is_some_and(|open| open.is_admitted);
        let is_going = machine.meta.is_deleting() && (is_admitted || !machine.has_our_hooks());
        Self {
            lifecycle: Some(Lifecycle {
                stage: if is_going {
                    Stage::Terminating
                } else {
                    Stage::InService
                },
                step: HookStep::After,
            }),
            since: machine.meta.created,
            departure,
            ..Self::unlisted(machine.instance.clone(), node)
        }
    }

    pub fn unlisted(id: Option<InstanceId>, node: Option<Arc<Node>>) -> Self {
        Self {
            id,
            lifecycle: None,
            weight: 1,
            zone: String::new(),
            launched: None,
            described_at: None,
            impaired_since: None,
            since: Time::NEVER,
            entered_at: None,
            is_scaled_in: false,
            node,
            departure: None,
        }
    }

    pub fn stage(&self) -> Option<Stage> {
        Some(self.lifecycle?.stage)
    }

    pub fn is_usable(&self, settings: &Settings) -> bool {
        self.node
            .as_ref()
            .is_some_and(|node| node.is_usable(settings))
    }

    /// Our cordon counts by itself, because it outlives a Retirement that is deleted or cannot be read.
    pub fn is_leaving(&self) -> bool {
        self.departure.as_ref().is_some_and(|open| open.has_begun)
            || self
                .node
                .as_ref()
                .is_some_and(|node| node.is_cordoned_by_us())
    }

    /// Whether it may have been launched after `time`. One from a warm pool can have the Node of an earlier life.
    pub fn is_new_since(&self, time: Time) -> bool {
        self.has_joined_since(time)
            || self.stage() == Some(Stage::Pending)
            || self.entered_at > Some(time)
            || (self.node.is_none() && self.since + LAG > time)
    }

    /// Kubernetes gives a Node's age in whole seconds.
    pub fn has_joined_since(&self, time: Time) -> bool {
        let node = self.node.as_ref();
        node.is_some_and(|node| node.meta.created + secs(1) > time)
    }
}
