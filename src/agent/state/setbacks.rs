//! The queues that cannot be read, and the calls that IAM has lately denied for each pool.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::agent::wakes::{Audience, Change, Wakes};
use crate::model::facts::troubles::{DeniedCall, Troubles};
use crate::model::failure::Fallible;
use crate::model::ids::Key;
use crate::model::time::{Span, Time, hours};

/// Only the next departure shows that a right is back, and that may be weeks away.
const DENIAL_MEMORY: Span = hours(1);

/// Keeps the first answer of each, because AWS's wording can differ from call to call.
pub struct Setbacks {
    queues: Mutex<BTreeMap<String, String>>,
    denials: Mutex<BTreeMap<(Key, DeniedCall), (String, Time)>>,
    wakes: Arc<Wakes>,
}

impl Setbacks {
    pub fn new(wakes: Arc<Wakes>) -> Self {
        Self {
            queues: Mutex::default(),
            denials: Mutex::default(),
            wakes,
        }
    }

    pub fn set_queue(&self, url: &str, problem: Option<String>) {
        let mut queues = self.queues.lock();
        if queues.contains_key(url) == problem.is_some() {
            return;
        }
        match problem {
            Some(problem) => queues.insert(url.to_owned(), problem),
            None => queues.remove(url),
        };
        self.wakes.on(Change::Shared(Audience::EveryNamespace));
    }

    /// A call that began before the last denial does not show that the right is back.
    pub fn note_answer(
        &self,
        pool: &Key,
        call: DeniedCall,
        answer: &Fallible,
        began: Time,
        now: Time,
    ) {
        let mut denials = self.denials.lock();
        let (key, count) = ((pool.clone(), call), denials.len());
        match answer {
            Ok(()) if denials.get(&key).is_some_and(|(_, last)| began < *last) => {}
            Ok(()) => drop(denials.remove(&key)),
            Err(failure) if failure.is_iam_denial() => {
                denials.entry(key).or_insert((failure.to_string(), now)).1 = now;
            }
            Err(_) => {}
        }
        if denials.len() != count {
            self.wakes.on(Change::PoolFacts(pool));
        }
    }

    pub fn of(&self, pool: &Key, now: Time) -> Troubles {
        let mut troubles = Troubles {
            queue: self.queues.lock().values().next().cloned(),
            ..Troubles::default()
        };
        let mut denials = self.denials.lock();
        denials.retain(|_, (_, last)| now - *last < DENIAL_MEMORY);
        for ((denied, call), (why, _)) in denials.iter() {
            if denied == pool {
                troubles.denials.insert(*call, why.clone());
            }
        }
        troubles
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::failure::{Class, Detail, Failure};

    #[test]
    fn only_a_call_that_began_after_a_denial_clears_it() {
        let (setbacks, pool) = (Setbacks::new(Arc::new(Wakes::new())), Key::new("a", "web"));
        let denials_after = |answer: Fallible, began, now| {
            setbacks.note_answer(
                &pool,
                DeniedCall::Completion,
                &answer,
                Time(began),
                Time(now),
            );
            setbacks.of(&pool, Time(now)).denials.len()
        };
        let action = "autoscaling:CompleteLifecycleAction".to_owned();
        let denial = Failure {
            detail: Detail::IamDenial { action },
            ..Failure::new(Class::Denied, "AccessDenied")
        };
        assert_eq!(denials_after(Err(denial), 2, 3), 1);
        assert_eq!(denials_after(Ok(()), 1, 4), 1);
        assert_eq!(denials_after(Ok(()), 5, 6), 0);
    }
}
