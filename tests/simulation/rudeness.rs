//! What is wrong with a seed's world for longer than a moment: admission, one AWS action, lagging reads and odd pods.

use poolwarden::internals::{Class, Request, Verb};

use crate::scenario::Sim;

/// The kinds of write that admission can single out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Write {
    Eviction,
    PodDeletion,
    /// Both of those.
    PodRemoval,
    PodPatch,
    NodePatch,
    NodeLabel,
    NodeAnnotation,
    NodeDeletion,
    Retirement,
    Machine,
    Pool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    Refuse(Class),
    /// Says yes, and nothing happens.
    Swallow,
    /// For so many milliseconds. The write is dropped if its caller has hung up by then.
    Delay(u64),
    Hang,
}

/// The AWS actions that can fail alone.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Groups,
    Hooks,
    Instances,
    Tagged,
    Refreshes,
    Activities,
    Statuses,
    Targets,
    Template,
    Lookup,
    Heartbeat,
    Complete,
    Terminate,
    CancelRefresh,
    /// As when a right that it depends on is missing.
    StartRefresh,
    AddVersion,
    Tag,
    Other,
}

#[derive(Debug, Default)]
pub struct Rudeness {
    pub admission: Option<(Write, Effect)>,
    pub broken: Option<(Action, Effect)>,
    /// The most that a read of AWS lags, in milliseconds.
    pub lag: i64,
    /// Apps beside the usual ones.
    pub odd_apps: Vec<&'static str>,
    /// New Nodes keep their start-up taint, as those of a bad image would.
    pub has_bad_image: bool,
}

const CLASSES: [Class; 7] = [
    Class::Unavailable,
    Class::Throttled,
    Class::Conflict,
    Class::Gone,
    Class::Unauthenticated,
    Class::Denied,
    Class::Invalid,
];

impl Write {
    fn covers(self, request: &Request) -> bool {
        let (plural, metadata) = (request.kind.plural, &request.body["metadata"]);
        match self {
            _ if request.verb == Verb::Get => false,
            Self::Eviction => plural == "pods" && request.verb == Verb::Create,
            Self::PodDeletion => plural == "pods" && request.verb == Verb::Delete,
            Self::PodRemoval => plural == "pods" && request.verb != Verb::Merge,
            Self::PodPatch => plural == "pods" && request.verb == Verb::Merge,
            Self::NodePatch => plural == "nodes" && request.verb == Verb::Merge,
            Self::NodeLabel => plural == "nodes" && metadata["labels"].is_object(),
            Self::NodeAnnotation => plural == "nodes" && metadata["annotations"].is_object(),
            Self::NodeDeletion => plural == "nodes" && request.verb == Verb::Delete,
            Self::Retirement => plural == "retirements",
            Self::Machine => plural == "machines" || plural == "awsmachines",
            Self::Pool => plural.ends_with("machinepools"),
        }
    }
}

impl Rudeness {
    pub fn admits(&self, request: &Request) -> Option<Effect> {
        self.admission
            .filter(|(write, _)| write.covers(request))
            .map(|(_, effect)| effect)
    }

    pub fn meets(&self, action: Action) -> Option<Effect> {
        self.broken
            .filter(|(broken, _)| *broken == action)
            .map(|(_, effect)| effect)
    }

    pub fn hinders(&self, writes: &[Write]) -> bool {
        self.admission
            .is_some_and(|(write, _)| writes.contains(&write))
    }

    pub fn breaks(&self, actions: &[Action]) -> bool {
        self.broken
            .is_some_and(|(action, _)| actions.contains(&action))
    }
}

impl Sim {
    pub fn turn_rude(&mut self) {
        let random = &mut self.random;
        if random.bool() {
            use Write::*;
            let writes = [
                Eviction,
                Eviction,
                PodDeletion,
                PodRemoval,
                PodPatch,
                NodePatch,
                NodeLabel,
                NodeAnnotation,
                NodeDeletion,
                Retirement,
                Machine,
                Pool,
            ];
            let write = random.choice(writes).unwrap();
            let effect = match random.u8(..6) {
                0 => Effect::Hang,
                1 => Effect::Delay(random.u64(..30_000)),
                2 if matches!(write, Eviction | PodDeletion | PodRemoval) => Effect::Swallow,
                _ => Effect::Refuse(random.choice(CLASSES).unwrap()),
            };
            self.rude.admission = Some((write, effect));
        }
        if random.bool() {
            use Action::*;
            let actions = [
                Groups,
                Hooks,
                Instances,
                Tagged,
                Refreshes,
                Template,
                Lookup,
                Heartbeat,
                Complete,
                Terminate,
                Activities,
                Statuses,
                Targets,
                CancelRefresh,
                StartRefresh,
                AddVersion,
                Tag,
            ];
            let effects = [
                Effect::Hang,
                Effect::Refuse(Class::Unavailable),
                Effect::Refuse(Class::Denied),
            ];
            self.rude.broken = random.choice(actions).zip(random.choice(effects));
        }
        let mut up_to = |most: i64| {
            if random.bool() {
                random.i64(0..=most)
            } else {
                0
            }
        };
        // A 30-second hook whose message is lost leaves no room for more.
        self.rude.lag = up_to(if self.short_hooks { 3000 } else { 15_000 });
        (self.aws.action_lag, self.aws.deregistration_time) = (up_to(3000), up_to(20_000));
        self.aws.launches_fail = random.u8(..8) == 0;
        self.rude.has_bad_image = random.u8(..5) == 0;
        // Long enough for a replacement to be overdue.
        if self.rude.has_bad_image {
            self.aftermath = self.aftermath.max(150_000);
        }
    }

    pub fn turn_polite(&mut self) {
        self.rude = Rudeness::default();
        (self.aws.launches_fail, self.aws.action_lag) = (false, 0);
        for instance in self.aws.instances.values_mut() {
            instance.protected = false;
        }
        for id in self
            .aws
            .groups
            .iter()
            .flat_map(|group| self.aws.members(&group.name, "Terminating:Retained"))
            .collect::<Vec<_>>()
        {
            self.aws.set_lifecycle(&id, "Terminating:Proceed");
        }
        for plural in ["pods", "nodes"] {
            let held = self
                .kube
                .all(plural)
                .filter(|(_, object)| object["metadata"]["finalizers"].is_array());
            for name in held.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
                self.kube
                    .patch(
                        plural,
                        &name,
                        &serde_json::json!({"metadata": {"finalizers": null}}),
                    )
                    .unwrap();
            }
        }
    }
}
