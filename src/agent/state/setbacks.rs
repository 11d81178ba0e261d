//! The queues that cannot be read, and the calls that IAM has lately denied for each pool.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::agent::wakes::{Audience, Change, Wakes};
use crate::model::facts::troubles::{DeniedCall, Troubles};
use crate::model::failure::{Class, Fallible};
use crate::model::ids::Key;
use crate::model::time::{Span, Time, hours};

/// Only the next departure shows that a right is back, and that may be weeks away.
const DENIAL_MEMORY: Span = hours(1);

/// One kind of call for one pool.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Call {
    pub pool: Key,
    pub kind: DeniedCall,
    /// IAM may allow it on only some of a pool's groups. A termination names none.
    pub group: Option<Arc<str>>,
}

/// Keeps the first answer of each, because AWS's wording can differ from call to call.
pub struct Setbacks {
    queues: Mutex<BTreeMap<String, String>>,
    denials: Mutex<BTreeMap<Call, (String, Time)>>,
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
    pub fn note_answer(&self, call: Call, answer: &Fallible, began: Time, now: Time) {
        let mut denials = self.denials.lock();
        let count = denials.len();
        match answer {
            Err(failure) if failure.is_iam_denial() => {
                denials
                    .entry(call.clone())
                    .or_insert((failure.to_string(), now))
                    .1 = now;
            }
            // "No active lifecycle action" comes only to a call that IAM has let through.
            Err(failure)
                if failure.class != Class::Gone || call.kind == DeniedCall::Termination => {}
            _ if denials.get(&call).is_some_and(|(_, last)| began < *last) => {}
            _ => drop(denials.remove(&call)),
        }
        if denials.len() != count {
            self.wakes.on(Change::PoolFacts(&call.pool));
        }
    }

    pub fn of_everybody(&self) -> Troubles {
        Troubles {
            queue: self.queues.lock().values().next().cloned(),
            ..Troubles::default()
        }
    }

    pub fn of(&self, pool: &Key, now: Time) -> Troubles {
        let mut troubles = self.of_everybody();
        let mut denials = self.denials.lock();
        denials.retain(|_, (_, last)| now - *last < DENIAL_MEMORY);
        for (call, (why, _)) in denials.iter() {
            if call.pool == *pool {
                troubles.denials.insert(call.kind, why.clone());
            }
        }
        troubles
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::failure::{Detail, Failure};

    #[test]
    fn only_a_later_call_on_the_same_group_clears_a_denial() {
        let (setbacks, pool) = (Setbacks::new(Arc::new(Wakes::new())), Key::new("a", "web"));
        let denials_after = |group: &str, answer: Fallible, began, now| {
            let call = Call {
                pool: pool.clone(),
                kind: DeniedCall::Completion,
                group: Some(group.into()),
            };
            setbacks.note_answer(call, &answer, Time(began), Time(now));
            setbacks.of(&pool, Time(now)).denials.len()
        };
        let action = "autoscaling:CompleteLifecycleAction".to_owned();
        let denial = Failure {
            detail: Detail::IamDenial { action },
            ..Failure::new(Class::Denied, "AccessDenied")
        };
        assert_eq!(denials_after("web-a", Err(denial.clone()), 2, 3), 1);
        assert_eq!(denials_after("web-a", Ok(()), 1, 4), 1);
        assert_eq!(denials_after("web-b", Ok(()), 5, 6), 1);
        assert_eq!(denials_after("web-a", Ok(()), 5, 6), 0);
        assert_eq!(denials_after("web-a", Err(denial), 7, 8), 1);
        let ended = Failure::new(Class::Gone, "No active Lifecycle Action found");
        assert_eq!(denials_after("web-a", Err(ended), 9, 10), 0);
    }
}
