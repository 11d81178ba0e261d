//! The promises about chosen departures: the budget, freezes, and that neither delays a Spot warning.

use std::collections::{BTreeMap, BTreeSet};

use lab::aws::iso;
use poolwarden::internals::names;
use serde_json::{Value, json};

use crate::drains::time;
use crate::faults::Link;
use crate::fleet::{Fleet, pool_of};
use crate::promises::LAST_LOOK;
use crate::rudeness::{Action, Write};
use crate::scenario::Sim;
use crate::store::{is_deleting, text};

/// How old a count can be: a read that is just young enough, and lags as much as any.
const OLDEST_COUNT: i64 = 45_000;
/// From a freeze that the agent can see until its last write from before has landed.
const SLOWEST_WRITE: i64 = 35_000;

/// What a seed's policies say about disruption.
#[derive(Debug, Default)]
pub struct Terms {
    pub max_nodes: Value,
    pub wait_for_replacement: i64,
    pub replaces_first: bool,
    /// On the clusters' clock.
    pub freeze: Option<(i64, i64)>,
    /// When the day's one window opens.
    pub window: Option<i64>,
}

/// What has really become of chosen departures. Times are on the clusters' clock.
#[derive(Default)]
pub struct Choices {
    /// Instances that may be cordoned without admission, or whose Node was not usable when their cause came.
    pub excused: BTreeSet<String>,
    pub forced: BTreeSet<String>,
    pub frozen_since: Option<i64>,
    pub is_held: bool,
    /// There has been a freeze or a hold.
    pub was_stopped: bool,
    pub usable_since: BTreeMap<String, i64>,
    /// Cordoned or terminated by choice, and last seen in service. With the group.
    begun: BTreeMap<String, String>,
    /// Those of them whose cordon has landed.
    cordoned: BTreeSet<String>,
    by_group: BTreeMap<String, Places>,
}

#[derive(Default)]
struct Places {
    most: usize,
    /// Chosen departures that have left service, and whose replacement is not usable yet.
    owed: usize,
    last_free: i64,
}

impl Terms {
    pub fn random(random: &mut fastrand::Rng, start: i64) -> Self {
        let sizes = [
            json!("10%"),
            json!(1),
            json!(2),
            json!("50%"),
            json!("100%"),
        ];
        let from = start + random.i64(20..90) * 1000;
        let until = from + random.i64(10..200) * 1000;
        Self {
            max_nodes: random.choice(sizes).unwrap(),
            wait_for_replacement: random
                .choice([0, 40_000, 40_000, 240_000, 240_000])
                .unwrap(),
            replaces_first: random.bool(),
            freeze: (random.u8(..6) == 0).then_some((from, until)),
            window: (random.u8(..8) == 0).then_some(until),
        }
    }

    pub fn disruption(&self) -> Value {
        let freezes = self
            .freeze
            .map(|(from, until)| json!([{"from": iso(from), "until": iso(until)}]));
        let windows = self
            .window
            .map(|opens| json!([{"start": iso(opens)[11..19], "duration": "20h"}]));
        json!({"maxNodes": self.max_nodes, "freezes": freezes.unwrap_or(json!([])), "windows": windows.unwrap_or(json!([]))})
    }

    fn places(&self, desired: usize) -> usize {
        match self.max_nodes.as_str() {
            Some("100%") => usize::MAX,
            Some("50%") => desired.div_ceil(2).max(1),
            Some(_) => 1,
            None => self.max_nodes.as_u64().unwrap() as usize,
        }
    }
}

impl Sim {
    pub fn is_usable(&self, id: &str) -> bool {
        self.is_running(id)
            && self.kube.get("nodes", id).is_some()
            && !self.has_taint(id, names::node::STARTUP_TAINTS[2])
    }

    pub fn has_taint(&self, id: &str, key: &str) -> bool {
        let node = self.kube.get("nodes", id);
        node.is_some_and(|node| {
            lab::kube::items(&node["spec"]["taints"])
                .iter()
                .any(|taint| taint["key"] == key)
        })
    }

    fn is_cordoned_by_agent(&self, id: &str) -> bool {
        self.kube.get("nodes", id).is_some_and(|node| {
            node["spec"]["unschedulable"] == true
                && text(&node["metadata"]["annotations"][names::NODE_MARKS]).contains("cordon")
        })
    }

    /// The members that count towards the group's capacity.
    pub fn active(&self, group: &str) -> Vec<String> {
        let active = self.aws.instances.values().filter(|instance| {
            let state = instance.lifecycle;
            instance.group.as_deref() == Some(group)
                && (state == "InService"
                    || state.starts_with("Pending")
                    || state.contains("RootVolume"))
        });
        active.map(|instance| instance.id.clone()).collect()
    }

    /// Nothing but our own choice can take it out of service.
    fn is_only_chosen(&self, id: &str) -> bool {
        self.is_in_service(id) && !self.is_exempt(id)
    }

    pub fn is_in_service(&self, id: &str) -> bool {
        let instance = self.aws.instances.get(id);
        instance.is_some_and(|one| one.lifecycle == "InService" && one.group.is_some())
    }

    /// It has a reason to wait for no place and no replacement, or the agent has been told of one.
    pub fn is_exempt(&self, id: &str) -> bool {
        // A late message can still say that an instance from the warm pool is stopped.
        let was_warm = self.aws.instances.get(id);
        was_warm.is_some_and(|one| one.from_warm_pool)
            || !self.is_usable(id)
            || self.choices.excused.contains(id)
            || self.returned.contains(id)
            || self.reclaims.contains_key(id)
    }

    pub fn is_deep_in_freeze(&self) -> bool {
        self.known_freeze(self.kube.now) > Some(SLOWEST_WRITE)
    }

    pub fn freeze(&mut self, is_on: bool) {
        if is_on == self.choices.frozen_since.is_some() {
            return;
        }
        self.choices.was_stopped = true;
        self.choices.frozen_since = is_on.then_some(self.kube.now);
        let annotations = json!({names::FROZEN: is_on.then_some("true")});
        self.change_policies(json!({"metadata": {"annotations": annotations}}));
    }

    pub fn hold(&mut self, is_on: bool) {
        self.choices.was_stopped |= is_on;
        self.choices.is_held = is_on;
        self.change_policies(json!({"spec": {"rollout": {"hold": is_on}}}));
    }

    pub fn change_policies(&mut self, patch: Value) {
        for group in self.fleet.groups() {
            self.kube
                .patch("poolpolicies", pool_of(group), &patch)
                .unwrap();
        }
    }

    /// For how long the agent has been able to know of the freeze that is on at `time`.
    fn known_freeze(&self, time: i64) -> Option<i64> {
        let dated = self
            .terms
            .freeze
            .filter(|(from, until)| (*from..*until).contains(&time));
        let (from, to) = self.outages[Link::Management as usize];
        let annotated = self.choices.frozen_since.map(|since| {
            let is_hidden = to > from && to - self.aws_lead + LAST_LOOK > since;
            let seen = if is_hidden {
                since.max(to - self.aws_lead)
            } else {
                since
            };
            time - seen - LAST_LOOK - if is_hidden { LAST_LOOK } else { 0 }
        });
        dated
            .map(|(from, _)| time - from)
            .max(annotated)
            .filter(|age| *age >= 0)
    }

    /// The agent is storing this status.
    pub fn check_admission(&mut self, id: &str, status: &Value) {
        let Some(stored) = self.kube.get("retirements", id) else {
            return;
        };
        let is_new = stored["status"]["admission"] != status["admission"];
        if stored["status"]["vacatedAt"].is_null() && !status["vacatedAt"].is_null() {
            self.count("places given back early");
            let is_serving = self.is_in_service(id);
            self.promise(
                !is_serving,
                format_args!("{id} gave its place back in service"),
            );
        }
        let admitted = time(&status["admission"]["time"]).filter(|_| is_new);
        let Some(admitted) = admitted else { return };
        self.count("admissions");
        self.check_worn_admission(id, admitted);
        self.count_places();
        let is_frozen = self.known_freeze(admitted).is_some();
        self.promise(!is_frozen, format_args!("{id} was admitted in a freeze"));
        if self.is_only_chosen(id) {
            let group = self.aws.instances[id].group.clone().unwrap();
            let last_free = self.choices.by_group[&group].last_free;
            self.promise(
                last_free >= admitted - OLDEST_COUNT,
                format_args!("{id} was admitted although {group} has long had no free place"),
            );
        }
    }

    /// The agent has cordoned the instance, or is evicting from it or terminating it.
    pub fn note_choice(&mut self, id: &str) {
        if !self.is_only_chosen(id) || self.is_releasing() {
            return;
        }
        let is_frozen = self.is_deep_in_freeze();
        // A termination that got no answer may have landed, so its drain goes on until that is known.
        let is_in_doubt = self.rude.breaks(&[Action::Terminate]);
        self.promise(
            !is_frozen || is_in_doubt,
            format_args!("{id} was disrupted in a freeze"),
        );
        let group = self.aws.instances[id].group.clone().unwrap();
        if self
            .choices
            .begun
            .insert(id.into(), group.clone())
            .is_some()
        {
            return;
        }
        self.count("chosen departures");
        let begun = self.choices.begun.values().filter(|of| **of == group);
        let places = &self.choices.by_group[&group];
        let (taken, most) = (begun.count() + places.owed, places.most);
        self.promise(
            taken <= most,
            format_args!(
                "with {id}, {taken} chosen departures of {group} exceed its {most} places"
            ),
        );
    }

    /// Keeps each group's places up to date.
    pub fn count_places(&mut self) {
        let now = self.kube.now;
        for (id, group) in self.choices.begun.clone() {
            let is_serving = self.is_in_service(&id);
            if is_serving && self.is_cordoned_by_agent(&id) {
                self.choices.cordoned.insert(id);
                continue;
            }
            let is_admitted = self.kube.get("retirements", &id);
            let is_admitted = is_admitted.is_some_and(|stored| {
                stored["status"]["admission"].is_object()
                    && stored["status"]["finishedAt"].is_null()
            });
            if self.choices.cordoned.remove(&id) || !is_serving || !is_admitted {
                self.choices.begun.remove(&id);
                self.choices.by_group.get_mut(&group).unwrap().owed += usize::from(!is_serving);
            }
        }
        for group in self.fleet.groups() {
            let desired = self.aws.group(group).desired;
            let mut usable = self.active(group);
            usable.retain(|id| self.is_usable(id));
            // A read may still show one in service that has just been terminated.
            let just_left = self.aws.instances.values().filter(|one| {
                let mut history = one.history.iter();
                one.group.as_deref() == Some(group)
                    && one.lifecycle.starts_with("Terminating")
                    && history.any(|(state, end)| {
                        *state == "InService" && self.aws.now - end < OLDEST_COUNT
                    })
                    && self.is_usable(&one.id)
            });
            let mut seemingly = usable.clone();
            seemingly.extend(just_left.map(|one| one.id.clone()));
            let open = seemingly
                .iter()
                .filter(|id| !self.is_cordoned_by_agent(id))
                .count();
            let places = self
                .choices
                .by_group
                .entry((*group).to_owned())
                .or_default();
            for id in &seemingly {
                if !self.choices.usable_since.contains_key(id) {
                    self.choices.usable_since.insert(id.clone(), now);
                    places.owed = places.owed.saturating_sub(1);
                }
            }
            places.owed = places.owed.min(desired.saturating_sub(usable.len()));
            places.most = places.most.max(self.terms.places(desired));
            if desired.saturating_sub(open) < self.terms.places(desired) {
                places.last_free = now;
            }
        }
    }

    /// The links have been steady for this long, and AWS and admission may be as rude as ever.
    pub fn check_stops(&mut self, steady: i64) {
        let frozen_for = self.known_freeze(self.kube.now).unwrap_or(0).min(steady);
        if frozen_for < SLOWEST_WRITE {
            return;
        }
        self.count("moments deep in a freeze");
        let node_writes = [Write::NodePatch, Write::NodeLabel, Write::NodeAnnotation];
        let aws = [
            Action::Terminate,
            Action::Groups,
            Action::Instances,
            Action::Tagged,
        ];
        if !self.rude.hinders(&node_writes) && !self.rude.breaks(&aws) {
            let mut marked = self.choices.begun.keys();
            let marked = marked.find(|id| self.is_only_chosen(id) && self.is_cordoned_by_agent(id));
            let marked = marked.cloned();
            self.promise(
                marked.is_none(),
                format_args!("{marked:?} is still cordoned in a freeze"),
            );
        }
        let aws = [
            Action::CancelRefresh,
            Action::Refreshes,
            Action::Template,
            Action::Groups,
        ];
        let can_cancel = self.fleet != Fleet::Standalone
            && !self.rude.breaks(&aws)
            && !self.rude.hinders(&[Write::Pool]);
        let refreshes = &self.aws.group("web").refreshes;
        let runs = refreshes
            .iter()
            .any(|refresh| refresh.status == "InProgress");
        // If its message is lost, only the resync finds it.
        self.promise(
            !(runs && can_cancel && frozen_for > 80_000),
            format_args!("a refresh runs on in a freeze"),
        );
    }

    /// The agent has had this Spot warning for long enough to have asked every pod to leave.
    pub fn check_not_delayed(&mut self, id: &str) {
        let group = self.aws.instances[id].group.clone().unwrap_or_default();
        let places = self.choices.by_group.get(&group);
        if self.known_freeze(self.kube.now).is_some()
            || places.is_some_and(|places| places.last_free < self.kube.now)
        {
            self.count("Spot drains in a freeze or without a place");
        }
        let phase = self
            .kube
            .get("retirements", id)
            .map(|stored| &stored["status"]["phase"]);
        let waits =
            phase.is_some_and(|phase| phase == "Queued" || phase == "WaitingForReplacement");
        let is_kept = self.kube.all("pods").any(|(name, pod)| {
            name.starts_with("free")
                && pod["spec"]["nodeName"] == id
                && !is_deleting(pod)
                && time(&pod["metadata"]["creationTimestamp"]) < Some(self.kube.now - 8000)
                && self.is_cordoned_by_agent(id)
        });
        let is_delayed = (waits && !self.rude.hinders(&[Write::Retirement]))
            || (is_kept && self.rude.admission.is_none());
        self.promise(
            !is_delayed,
            format_args!("the Spot warning of {id} was delayed"),
        );
    }
}
