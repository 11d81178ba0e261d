//! One group's members as a rollout sees them, in either mode.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::model::api::retirement::Record;
use crate::model::api::rollout_state::{Attempt, RolloutState};
use crate::model::facts::course::{Age, Course};
use crate::model::facts::group::{Group, GroupSnapshot, Member};
use crate::model::facts::instance::Instance;
use crate::model::facts::lifecycle::Stage;
use crate::model::facts::peer::Trial;
use crate::model::facts::rollout_facts::RolloutFacts;
use crate::model::facts::scope::{Owner, Scope};
use crate::model::facts::workload::{Node, Readiness};
use crate::model::ids::InstanceId;
use crate::model::time::Time;
use crate::plan::admission::census::is_active;

/// A group that may have to be rolled, with everything about it read.
pub struct Roster<'a> {
    pub scope: &'a Scope,
    pub group: &'a Group,
    pub read_at: Time,
    pub facts: &'a RolloutFacts,
    /// The members that stay, apart from a warm pool's. Oldest first.
    pub entries: Vec<Entry<'a>>,
    /// Those of `facts` that are this group's.
    pub departures: BTreeMap<&'a InstanceId, &'a Record>,
}

/// One member.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub id: &'a InstanceId,
    pub member: &'a Member,
    pub age: Age,
    pub instance: Option<&'a Instance>,
    pub node: Option<&'a Node>,
    pub is_usable: bool,
}

impl<'a> Entry<'a> {
    pub fn new(
        member: &'a Member,
        age: Age,
        instance: Option<&'a Instance>,
        scope: &Scope,
        facts: &'a RolloutFacts,
    ) -> Self {
        let id = &member.reported.id;
        let node = facts.nodes.get(id).map(Arc::as_ref);
        let is_usable = node.is_some_and(|node| node.is_usable(&scope.settings));
        Self {
            id,
            member,
            age,
            instance,
            node,
            is_usable,
        }
    }

    pub fn stage(&self) -> Stage {
        self.member.reported.lifecycle.stage
    }

    pub fn zone(&self) -> &'a str {
        &self.member.reported.zone
    }

    pub fn launched(&self) -> Option<Time> {
        Some(self.instance?.launched)
    }

    /// What it lacks, for a message.
    pub fn complaint(&self) -> String {
        let lack = match self.node {
            None => "has no Node",
            Some(node) if node.readiness == Readiness::Ready => "has a Node with a start-up taint",
            Some(_) => "has a Node that is not Ready",
        };
        format!("the new instance {} {lack}", self.id)
    }
}

impl<'a> Roster<'a> {
    pub fn new(
        scope: &'a Scope,
        snapshot: &'a GroupSnapshot,
        group: &'a Group,
        facts: &'a RolloutFacts,
        entries: &[Entry<'a>],
    ) -> Self {
        let mut entries = entries.to_vec();
        entries.retain(|entry| !entry.stage().is_warm());
        entries.sort_by_key(|entry| (entry.launched(), entry.id));
        let mut departures = BTreeMap::new();
        for (id, record) in &facts.departures {
            let listed_in = snapshot.members.get(id).map(|member| &*member.group);
            let admitted_in = record.status.admitted_in();
            if scope.owner != Owner::Standalone || listed_in.or(admitted_in) == Some(&group.name) {
                departures.insert(id, record);
            }
        }
        Self {
            scope,
            group,
            read_at: snapshot.read_at,
            facts,
            entries,
            departures,
        }
    }

    /// Adds to the course what every strategy tells the instances and the other pools.
    pub fn describe(&self, state: &RolloutState, course: &mut Course) {
        let others = self
            .entries
            .iter()
            .filter(|entry| entry.age != Age::Current);
        course.ages = Some(others.map(|entry| (entry.id.clone(), entry.age)).collect());
        let decided = Course::unread(state);
        course.has_failed |= decided.has_failed;
        course.failed_refresh = decided.failed_refresh;
        course.trial = Trial::under(self.scope.settings.rollout.strategy, state);
    }

    /// The members that count towards the desired capacity.
    pub fn active(&self) -> impl Iterator<Item = &Entry<'a>> {
        self.entries.iter().filter(|entry| is_active(entry.stage()))
    }

    pub fn find(&self, id: &str) -> Option<&Entry<'a>> {
        self.active().find(|entry| entry.id.as_str() == id)
    }

    pub fn outdated(&self) -> impl Iterator<Item = &Entry<'a>> {
        self.entries.iter().filter(|entry| entry.age == Age::Stale)
    }

    /// The outdated members that could be told to leave, and have not been.
    pub fn candidates(&self) -> impl Iterator<Item = &Entry<'a>> {
        self.outdated().filter(|entry| {
            entry.stage().is_serving()
                && !self.facts.paused.contains(entry.id)
                && !self.departures.contains_key(entry.id)
        })
    }

    /// The departures that have more to do than shut down.
    pub fn moving(&self) -> usize {
        let departures = self.departures.values();
        departures
            .filter(|record| record.status.vacated_at.is_none())
            .count()
    }

    pub fn has_unread(&self) -> bool {
        self.entries.iter().any(|entry| entry.age == Age::Unread)
    }

    pub fn can_see_nodes(&self) -> bool {
        self.facts.nodes_listed_at.is_some()
    }

    /// An attempt whose new instances are those that came after the last outdated one.
    pub fn after_outdated(&self) -> Attempt {
        Attempt {
            launched_from: self
                .outdated()
                .filter_map(Entry::launched)
                .max()
                .unwrap_or_default(),
            ..Attempt::default()
        }
    }

    /// The members that the attempt has brought.
    pub fn newcomers(&self, attempt: &Attempt) -> impl Iterator<Item = &Entry<'a>> + use<'a, '_> {
        let from = Some(attempt.launched_from);
        self.active()
            .filter(move |entry| entry.age == Age::Current && entry.launched() >= from)
    }

    /// Those of them without a usable Node.
    pub fn starting(&self, attempt: &Attempt) -> impl Iterator<Item = &Entry<'a>> + use<'a, '_> {
        self.newcomers(attempt).filter(|entry| !entry.is_usable)
    }

    /// The instances that the group lacks. Where it weighs them, each is taken to be as heavy as any.
    pub fn short(&self) -> usize {
        let weights = || self.active().map(|entry| entry.member.reported.weight);
        let lacking = (self.group.desired - weights().sum::<i32>()).max(0) as usize;
        lacking.div_ceil(weights().max().unwrap_or(1).max(1) as usize)
    }

    /// Every instance that the attempt has taken has a usable successor, as far as the group wants one.
    pub fn is_whole(&self, attempt: &Attempt) -> bool {
        self.can_see_nodes()
            && !self.has_unread()
            && self.short() == 0
            && self.starting(attempt).next().is_none()
    }

    pub fn places(&self) -> usize {
        let size = self.active().count() + self.short();
        let places = self.scope.settings.disruption.max_nodes.places(size as i32);
        places.map_or(usize::MAX, |places| places as usize)
    }

    /// By the last admission. Without a limit there always is one.
    pub fn has_free_place(&self) -> bool {
        let Some(report) = &self.facts.places else {
            return false;
        };
        let own = report.groups.iter().find(|one| one.name == self.group.name);
        own.map(|one| one.free_places).or(report.free_places) != Some(0)
    }
}
