//! Counts what takes the places of one budget.

use super::view::{Budget, Occupant};
use crate::model::facts::lifecycle::Stage;
use crate::model::time::Time;
use crate::plan::Plan;

/// One budget's instances, counted.
#[derive(Debug)]
pub struct Census<'a> {
    /// `None` is no limit.
    pub places: Option<i32>,
    /// What the members in service or on their way there make up.
    pub capacity: i32,
    /// Instances short of the desired capacity.
    pub short: i32,
    /// Members that stay, and are not usable.
    pub unusable: Vec<&'a Occupant>,
    /// Members that are leaving and still in service, so that nothing replaces them yet.
    leaving: Vec<&'a Occupant>,
    /// Members that are going, and will not be replaced.
    scaled_in: i32,
    /// Members that are leaving and out of service.
    going: i32,
    /// When the first of those that are to be replaced was terminated.
    going_since: Time,
}

/// Whether a member in this stage counts towards the desired capacity.
pub fn is_active(stage: Stage) -> bool {
    stage.is_serving() || matches!(stage, Stage::ReplacingRootVolume | Stage::Other)
}

impl<'a> Census<'a> {
    pub fn of(budget: &'a Budget, plan: &mut Plan) -> Self {
        let settings = &budget.scope.settings;
        let mut census = Self {
            places: None,
            capacity: 0,
            short: 0,
            unusable: Vec::new(),
            leaving: Vec::new(),
            scaled_in: 0,
            going: 0,
            going_since: Time::NEVER,
        };
        let mut active = 0;
        for occupant in &budget.occupants {
            let departure = occupant.departure.as_ref();
            if occupant.stage().is_some_and(is_active) {
                active += 1;
                census.capacity += occupant.weight;
                if occupant.is_leaving() {
                    census.leaving.push(occupant);
                } else if !occupant.is_usable(settings) {
                    census.unusable.push(occupant);
                }
            } else if occupant.stage() == Some(Stage::Terminating)
                || departure.is_some_and(|open| {
                    (open.has_begun && !open.is_drained) || open.awaits_workloads
                })
            {
                if occupant.is_scaled_in {
                    census.scaled_in += 1;
                    continue;
                }
                // Its replacement still counts, for as long as it is lacking or not usable.
                if departure.is_some_and(|open| open.is_vacated) {
                    continue;
                }
                census.going += 1;
                let since = departure.and_then(|open| open.terminated_at);
                census.going_since = census
                    .going_since
                    .min(since.or(occupant.entered_at).unwrap_or(plan.now));
            }
        }

        let mut desired = budget.desired.clone().unwrap_or(census.capacity);
        if budget.desired.is_err() {
            for (capacity, until) in &budget.expected {
                if !plan.reached(*until) {
                    desired = desired.max(*capacity);
                }
            }
        }
        // Where a group weighs its instances, a missing one is taken to be of the usual weight.
        let weight = census.capacity.checked_div(active).unwrap_or(1).max(1);
        let instances = |capacity: i32| (capacity.max(0) + weight - 1) / weight;
        census.short = instances(desired - census.capacity);
        census.places = settings.disruption.max_nodes.places(instances(desired));
        census
    }

    /// The members that have come after `time`, and are not usable yet.
    pub fn arriving_since(&self, time: Time) -> i32 {
        let unusable = self.unusable.iter();
        unusable.filter(|member| member.is_new_since(time)).count() as i32
    }

    /// The members that are leaving although they are new, so that no pod can move to them.
    pub fn spoilt(&self, is_new: impl Fn(&Occupant) -> bool) -> i32 {
        self.leaving.iter().filter(|member| is_new(member)).count() as i32
    }

    /// The instances that the pool is short of, and the members that stay and are not usable.
    pub fn lacking(&self) -> i32 {
        self.short + self.unusable.len() as i32
    }

    /// A departure and its replacement share one place.
    pub fn free_places(&self) -> i32 {
        let leaving = self.leaving.len() as i32 + self.scaled_in + self.going;
        let replacing = self.short + self.arriving_since(self.going_since);
        let shared = self.going.min(replacing);
        self.places.unwrap_or(0) - (leaving + self.lacking() - shared)
    }
}
