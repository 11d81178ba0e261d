//! Observations: everything that a planner knows about a pool or an instance.

use std::sync::Arc;

use super::access::Access;
use super::cloud::{Inspection, Instance, Member, Power, Stage};
use super::hook::{Hook, Transition};
use super::ids::{InstanceKey, Key};
use super::names;
use super::objects::{AwsMachine, Cluster, InfraPool, Machine, MachinePool, Meta};
use super::policy::Settings;
use super::retirement::Record;
use super::time::{Span, Time, secs};
use super::workload::{Node, Readiness};

/// Listings lag. An instance counts as detached only when reads this far apart agree.
pub const DETACH_CONFIRMATION: Span = secs(3);

/// Unknown never justifies a delete, a completion or a shorter list.
#[derive(Clone, Debug, PartialEq)]
pub enum Known<T> {
    Present(T),
    Absent,
    Unknown,
}

impl<T> Known<T> {
    pub fn present(&self) -> Option<&T> {
        match self {
            Self::Present(value) => Some(value),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Active,
    /// The pool, Cluster or namespace is being deleted: make nothing new.
    WindingDown,
    /// No longer selected: finish what AWS is taking, and remove what is ours.
    Releasing,
    /// Nothing is left to serve; only our marks may remain.
    Orphaned,
}

/// The policy, cluster and account that a pool or a Machine comes under.
#[derive(Clone, Debug, PartialEq)]
pub struct Scope {
    pub mode: Mode,
    pub paused: bool,
    pub policy: Option<String>,
    pub settings: Arc<Settings>,
    pub cluster_key: Key,
    pub cluster: Option<Arc<Cluster>>,
    /// The cluster's name in AWS tags and the EKS API.
    pub aws_name: String,
    pub access: Result<Access, String>,
    /// `None` for a Machine outside pools.
    pub pool_name: Option<String>,
    pub pool: Option<Pool>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pool {
    pub machine_pool: Arc<MachinePool>,
    pub infra: Arc<InfraPool>,
    pub pairing: Pairing,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pairing {
    Create,
    /// CAPA makes the pairs.
    Adopt,
    Off,
    /// Cluster API is too old to read paused objects.
    Unsupported,
}

impl Scope {
    pub fn pool_key(&self) -> Option<Key> {
        self.pool_name
            .as_ref()
            .map(|name| self.cluster_key.sibling(name))
    }

    /// Whether we may do things of our own choosing.
    pub fn is_free(&self) -> bool {
        self.mode == Mode::Active && !self.paused
    }
}

/// An instance's place in its pool's groups.
#[derive(Clone, Debug, PartialEq)]
pub enum Seat {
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

#[derive(Clone, Debug, PartialEq)]
pub struct InstanceView {
    pub key: InstanceKey,
    pub scope: Scope,
    pub seat: Seat,
    /// The hooks on its group that we serve; `None` until they are read.
    pub hooks: Option<Vec<Hook>>,
    pub inspection: Option<Arc<Inspection>>,
    pub inspections_failing: bool,
    pub aws_machine: Option<Arc<AwsMachine>>,
    /// CAPA has its own AWSMachine for the instance beside ours.
    pub has_twin: bool,
    pub machine: Option<Arc<Machine>>,
    pub node: Known<Arc<Node>>,
    /// The Node that the Machine names now belongs to another instance.
    pub node_name_reused: bool,
    pub nodes_listed_at: Option<Time>,
    /// Why the workload cluster cannot be seen. `None` also while the first connection is being made.
    pub workload_failure: Option<String>,
    pub record: Option<Record>,
}

impl InstanceView {
    pub fn member(&self) -> Option<&Member> {
        match &self.seat {
            Seat::Listed { member, .. } => Some(member),
            _ => None,
        }
    }

    pub fn stage(&self) -> Option<Stage> {
        self.member().map(|member| member.listing.lifecycle.stage)
    }

    pub fn is_waiting(&self) -> bool {
        self.member()
            .is_some_and(|member| member.listing.lifecycle.waiting)
    }

    pub fn group_read_at(&self) -> Option<Time> {
        match self.seat {
            Seat::Listed { read_at, .. } | Seat::Unlisted { read_at, .. } => Some(read_at),
            Seat::Unknown | Seat::Ungrouped => None,
        }
    }

    pub fn instance(&self) -> Option<&Instance> {
        self.inspection.as_ref()?.instance.as_ref()
    }

    pub fn power(&self) -> Option<Power> {
        self.inspection.as_ref()?.power()
    }

    pub fn inspected_at(&self) -> Option<Time> {
        self.inspection
            .as_ref()
            .map(|inspection| inspection.read_at)
    }

    pub fn is_down(&self) -> bool {
        self.power().is_some_and(|power| !power.is_up()) || self.is_gone()
    }

    pub fn is_node_ready(&self) -> bool {
        self.node
            .present()
            .is_some_and(|node| node.readiness == Readiness::Ready)
    }

    /// An id that EC2 does not know may be too new, or in another account, so it counts only if nothing says otherwise.
    pub fn is_gone(&self) -> bool {
        let Some(inspection) = &self.inspection else {
            return false;
        };
        match (inspection.power(), &self.seat) {
            (Some(power), _) => power == Power::Terminated,
            (None, Seat::Unlisted { since, .. }) => {
                inspection.read_at >= *since && !self.is_node_ready()
            }
            (None, Seat::Ungrouped) => self.machine.is_none() && !self.is_node_ready(),
            (None, _) => false,
        }
    }

    pub fn is_detached(&self) -> bool {
        let Seat::Unlisted {
            since,
            read_at,
            group_exists: true,
            ..
        } = self.seat
        else {
            return false;
        };
        let confirmed = since + DETACH_CONFIRMATION;
        read_at > confirmed
            && self.inspected_at() > Some(confirmed)
            && self.power().is_some_and(|power| !power.is_irreversible())
    }

    pub fn has_pair(&self) -> bool {
        self.aws_machine.is_some() || self.machine.is_some()
    }

    /// Ours on some evidence other than a message or a Retirement, which anyone may have written.
    pub fn is_ours(&self) -> bool {
        self.has_pair()
            || matches!(
                self.seat,
                Seat::Listed { .. }
                    | Seat::Unlisted {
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
        self.scope.paused || self.pair_metas().any(Meta::is_paused_by_user)
    }

    /// Whether we may do things of our own choosing to this instance.
    pub fn is_free(&self) -> bool {
        self.scope.mode == Mode::Active && !self.is_paused()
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
