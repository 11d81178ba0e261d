//! Standalone mode: AWS cannot be asked which hooks reach the queue, so that is learned from their messages.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::model::facts::hook;
use crate::model::facts::hook::{Hook, Transition};
use crate::model::facts::notice::Path;

/// AWS's own limit on a group.
const MOST_HOOKS: usize = 50;

/// By group, then by name: the transitions of the hooks whose messages have reached our queue. It is stored as JSON.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Heard(BTreeMap<String, BTreeMap<String, String>>);

/// What a hook's message has taught.
#[derive(Debug, PartialEq)]
pub enum Hearing {
    New,
    Known,
    /// It is EKS's own, or the group has more than AWS allows.
    Ignored,
}

impl Heard {
    pub fn hear(&mut self, group: &str, name: &str, transition: Transition, path: Path) -> Hearing {
        if hook::is_eks(name) && path == Path::EventBridge && !self.has(group, name) {
            return Hearing::Ignored;
        }
        let hooks = self.0.entry(group.to_owned()).or_default();
        match hooks.get(name) {
            Some(known) if known == transition.as_str() => return Hearing::Known,
            None if hooks.len() >= MOST_HOOKS => return Hearing::Ignored,
            _ => {}
        }
        hooks.insert(name.to_owned(), transition.as_str().to_owned());
        Hearing::New
    }

    pub fn has(&self, group: &str, name: &str) -> bool {
        self.0
            .get(group)
            .is_some_and(|hooks| hooks.contains_key(name))
    }

    /// Adds what an earlier leader has stored. What this process has heard itself is newer.
    pub fn add_stored(&mut self, stored: &Self) {
        for (group, hooks) in &stored.0 {
            let heard = self.0.entry(group.clone()).or_default();
            for (name, transition) in hooks {
                heard
                    .entry(name.clone())
                    .or_insert_with(|| transition.clone());
            }
        }
    }

    /// A group without instances is forgotten. Its next hook's message teaches it again.
    pub fn keep_groups(&mut self, in_use: &BTreeSet<String>) {
        self.0.retain(|group, _| in_use.contains(group));
    }

    /// Marks the heard ones among the hooks that AWS has described.
    pub fn mark(&self, group: &str, mut described: Vec<Hook>) -> Vec<Hook> {
        for hook in &mut described {
            hook.heard = self.has(group, &hook.name);
        }
        described
    }

    /// For when IAM does not let us read the definitions. A hook that is only `named` is taken to be a terminate hook.
    pub fn assume(&self, group: &str, named: &[String]) -> Vec<Hook> {
        let mut transitions = BTreeMap::new();
        for name in named {
            if hook::is_valid_name(name) && !hook::is_eks(name) {
                transitions.insert(name, Transition::Terminating);
            }
        }
        for (name, transition) in self.0.get(group).into_iter().flatten() {
            if let Some(transition) = Transition::parse(transition) {
                transitions.insert(name, transition);
            }
        }
        let assumed = |(name, transition): (&String, Transition)| Hook {
            heard: self.has(group, name),
            ..Hook::assumed(name, transition)
        };
        transitions.into_iter().map(assumed).collect()
    }
}
