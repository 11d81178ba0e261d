//! Everything that a planner knows about one instance.

use std::sync::Arc;

use super::group::Member;
use super::hook::{Hook, Transition};
use super::instance::{Instance, InstanceRead, InstanceState};
use super::known::Known;
use super::lag::LAG;
use super::lifecycle::Stage;
use super::machine::{AwsMachine, DeletionTimeouts, Machine, Remediation};
use super::meta::Meta;
use super::scope::{PoolStage, Scope};
use super::workload::{Node, Readiness};
use crate::model::api::names;
use crate::model::api::names::capi;
use crate::model::api::retirement::Record;
use crate::model::facts::findings::Findings;
use crate::model::facts::instance_status::StatusRead;
use crate::model::facts::workload::Pod;
use crate::model::ids::InstanceKey;
use crate::model::lane::{Call, Calls, Lane};
use crate::model::time::{Span, Time, secs};

/// An instance's place in its pool's groups.
#[derive(Clone, Debug, PartialEq)]
pub enum Membership {
    Unknown,
    Listed {
        member: Member,
        read_at: Time,
    },
    Unlisted {
        since: Time,
        read_at: Time,
        was_member: bool,
        group_exists: bool,
    },
    /// A Machine outside pools has no group.
    Ungrouped,
}

/// One instance in AWS, in Cluster API and in its workload cluster, at one moment.
#[derive(Clone, Debug, PartialEq)]
pub struct InstanceView {
    pub key: InstanceKey,
    pub scope: Scope,
    pub membership: Membership,
    /// The hooks on its group that we serve; `None` until they are read.
    pub hooks: Option<Vec<Hook>>,
    pub hooks_read_at: Option<Time>,
    pub instance_read: Option<Arc<InstanceRead>>,
    pub instance_reads_failing: bool,
    pub aws_machine: Option<Arc<AwsMachine>>,
    /// CAPA has its own AWSMachine for the instance beside ours.
    pub has_twin: bool,
    pub machine: Option<Arc<Machine>>,
    pub node: Known<Arc<Node>>,
    /// The Node that the Machine names now belongs to another instance.
    pub node_name_reused: bool,
    /// The name of its Node, if that has been deleted. Its pods outlive it.
    pub deleted_node: Option<String>,
    /// It has no Node that we can tell, and the cluster has one that could be anybody's.
    pub may_have_anonymous_node: bool,
    pub nodes_listed_at: Option<Time>,
    /// Its Node is new, and another's pods have yet to move to it. `None` until its pool's admission has run.
    pub is_replacement: Option<bool>,
    pub findings: Findings,
    /// The pods on its Node that a drain has surged, and that are not terminating. `None` until they are listed.
    pub surged: Option<Vec<Arc<Pod>>>,
    /// The last poll of its account, unless that has failed.
    pub statuses: Option<Arc<StatusRead>>,
    /// Why the workload cluster cannot be seen. `None` also while the first connection is being made.
    pub workload_failure: Option<String>,
    pub record: Option<Record>,
    /// Its stored Retirement is a later version's. `record` is then only what this process has seen for itself.
    pub has_unreadable_record: bool,
    /// Our writes for it that are in flight or failing. Only the loops that make them are told.
    pub calls: Calls,
}

impl InstanceView {
    pub fn member(&self) -> Option<&Member> {
        match &self.membership {
            Membership::Listed { member, .. } => Some(member),
            _ => None,
        }
    }

    pub fn stage(&self) -> Option<Stage> {
        self.member().map(|member| member.reported.lifecycle.stage)
    }

    pub fn is_terminating(&self) -> bool {
        self.stage().is_some_and(Stage::is_terminating)
    }

    pub fn is_warm(&self) -> bool {
        self.stage().is_some_and(Stage::is_warm)
    }

    pub fn open_record(&self) -> Option<&Record> {
        self.record.as_ref().filter(|record| !record.is_finished())
    }

    pub fn is_waiting(&self) -> bool {
        self.member()
            .is_some_and(|member| member.reported.lifecycle.is_waiting())
    }

    pub fn group_read_at(&self) -> Option<Time> {
        match self.membership {
            Membership::Listed { read_at, .. } | Membership::Unlisted { read_at, .. } => {
                Some(read_at)
            }
            Membership::Unknown | Membership::Ungrouped => None,
        }
    }

    pub fn instance(&self) -> Option<&Instance> {
        self.instance_read.as_ref()?.instance.as_ref()
    }

    pub fn instance_state(&self) -> Option<InstanceState> {
        self.instance_read.as_ref()?.instance_state()
    }

    /// It is shutting down or terminated.
    pub fn is_irreversible(&self) -> bool {
        self.instance_state()
            .is_some_and(InstanceState::is_irreversible)
    }

    /// Our request to terminate it, while that is in flight or failing.
    pub fn termination_call(&self) -> Option<&Call> {
        self.calls.get(&Lane::Termination(self.key.id.clone()))
    }

    pub fn instance_read_at(&self) -> Option<Time> {
        self.instance_read
            .as_ref()
            .map(|instance_read| instance_read.read_at)
    }

    /// The first read that gave the instance's state.
    pub fn state_since(&self) -> Option<Time> {
        self.instance_read.as_ref().map(|read| read.since)
    }

    /// EC2 has been asked in the last seconds, and did not say that it is shutting down.
    pub fn is_known_alive(&self, now: Time) -> bool {
        self.instance_read_at().is_some_and(|at| now - at < secs(5))
            && self.instance_state() != Some(InstanceState::ShuttingDown)
    }

    pub fn is_node_unreachable(&self) -> bool {
        self.node
            .present()
            .is_some_and(|node| node.readiness == Readiness::Unreachable)
    }

    /// A MachineHealthCheck has marked a pool's Machine, and nobody else will act on that.
    pub fn needs_remediation(&self) -> bool {
        let marked = self
            .machine
            .as_ref()
            .is_some_and(|machine| machine.remediation == Remediation::Needed);
        marked && self.scope.pool().is_some() && !self.machine_has(capi::SKIP_REMEDIATION)
    }

    pub fn is_down(&self) -> bool {
        // On its way out of a warm pool it can be in neither list, and shown as stopped while it runs.
        let is_starting = |read_at| match &self.membership {
            Membership::Listed { member, .. } => member.may_be_starting(read_at),
            Membership::Unlisted { .. } => !self.has_left_for_good(),
            Membership::Unknown | Membership::Ungrouped => false,
        };
        match self.instance_state() {
            Some(InstanceState::Stopping | InstanceState::Stopped) => {
                !self.instance_read_at().is_some_and(is_starting)
            }
            Some(state) => !state.is_up(),
            None => self.is_gone(),
        }
    }

    pub fn is_node_ready(&self) -> bool {
        self.node
            .present()
            .is_some_and(|node| node.readiness == Readiness::Ready)
    }

    pub fn is_node_usable(&self) -> bool {
        self.node
            .present()
            .is_some_and(|node| node.is_usable(&self.scope.settings))
    }

    /// Whether a hook of ours would hold the instance for its drain, if its group terminated it.
    pub fn has_drain_hook(&self) -> bool {
        self.served(Transition::Terminating).next().is_some()
    }

    /// The same, by AWS's word or by a message from that hook, and not only because a setting names it.
    pub fn has_proven_drain_hook(&self) -> bool {
        self.served(Transition::Terminating).any(Hook::is_proven)
    }

    /// An id that EC2 does not know may be too new, or in another account, so it counts only if nothing says otherwise.
    pub fn is_gone(&self) -> bool {
        let Some(instance_read) = &self.instance_read else {
            return false;
        };
        match (instance_read.instance_state(), &self.membership) {
            (Some(state), _) => state == InstanceState::Terminated,
            (None, Membership::Unlisted { .. }) => {
                self.has_left_for_good() && !self.is_node_ready()
            }
            (None, Membership::Ungrouped) => self.machine.is_none() && !self.is_node_ready(),
            (None, _) => false,
        }
    }

    /// A Node that somebody's finalizer keeps is theirs to end.
    pub fn has_node_to_remove(&self) -> bool {
        self.node
            .present()
            .is_some_and(|node| !node.meta.is_deleting())
    }

    /// For an instance that no group lists: from when reads that agree can no longer be older than its launch or its end.
    pub fn absence_firm_from(&self) -> Option<Time> {
        let Membership::Unlisted { since, .. } = self.membership else {
            return None;
        };
        Some(since.max(self.state_since()?) + LAG)
    }

    fn has_left_for_good(&self) -> bool {
        self.absence_firm_from()
            .is_some_and(|firm| self.group_read_at().min(self.instance_read_at()) > Some(firm))
    }

    pub fn is_detached(&self) -> bool {
        matches!(
            self.membership,
            Membership::Unlisted {
                group_exists: true,
                ..
            }
        ) && self.has_left_for_good()
            && self
                .instance_state()
                .is_some_and(|state| !state.is_irreversible())
    }

    /// The name that its pods are bound to.
    pub fn node_name(&self) -> Option<&str> {
        self.node
            .present()
            .map(|node| node.meta.key.name.as_str())
            .or(self.deleted_node.as_deref())
    }

    /// The Machine's own limit beats its pool's, which beats the policy's.
    fn timeout(&self, of: fn(&DeletionTimeouts) -> Option<Span>) -> Option<Span> {
        let own = self
            .machine
            .as_ref()
            .and_then(|machine| of(&machine.timeouts));
        own.or_else(|| of(&self.scope.pool()?.machine_pool.timeouts))
    }

    pub fn drain_timeout(&self) -> Span {
        self.timeout(|set| set.drain)
            .unwrap_or(self.scope.settings.drain.timeout)
    }

    pub fn volume_detach_timeout(&self) -> Span {
        self.timeout(|set| set.volume_detach)
            .unwrap_or(self.scope.settings.drain.volume_detach_timeout)
    }

    /// One is listed, or they cannot be yet, or a patch may still land.
    pub fn may_have_surged_pods(&self) -> bool {
        let may_land = |(lane, call): (&Lane, &Call)| {
            matches!(lane, Lane::Surge(_)) && (call.in_flight || call.may_have_landed())
        };
        self.surged.as_ref().is_none_or(|pods| !pods.is_empty()) || self.calls.iter().any(may_land)
    }

    pub fn has_pair(&self) -> bool {
        self.aws_machine.is_some() || self.machine.is_some()
    }

    /// Ours on some evidence other than a message or a Retirement, which anyone may have written.
    pub fn is_ours(&self) -> bool {
        self.has_pair()
            || matches!(
                self.membership,
                Membership::Listed { .. }
                    | Membership::Unlisted {
                        was_member: true,
                        ..
                    }
            )
    }

    fn pair_metas(&self) -> impl Iterator<Item = &Meta> {
        self.machine
            .iter()
            .map(|machine| &machine.meta)
            .chain(self.aws_machine.iter().map(|aws| &aws.meta))
    }

    pub fn is_paused(&self) -> bool {
        // What a later version has begun is not ours to finish or to undo. It does not hold up an uninstall, though.
        let awaits_later_version =
            self.has_unreadable_record && self.scope.stage.is_selected() && !self.is_gone();
        self.scope.paused || awaits_later_version || self.pair_metas().any(Meta::is_paused_by_user)
    }

    /// Whether we may do things of our own choosing to this instance.
    pub fn is_free(&self) -> bool {
        self.scope.stage == PoolStage::Active && !self.is_paused()
    }

    pub fn machine_has(&self, annotation: &str) -> bool {
        self.machine
            .as_ref()
            .is_some_and(|machine| machine.meta.has(annotation))
    }

    pub fn is_pair_deleted(&self) -> bool {
        self.pair_metas().any(Meta::is_deleting) && !self.machine_has(names::UNPAIR)
    }

    pub fn served(&self, transition: Transition) -> impl Iterator<Item = &Hook> {
        self.hooks
            .iter()
            .flatten()
            .filter(move |hook| hook.transition == transition)
    }
}
