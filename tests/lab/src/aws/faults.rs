//! Faults on demand, and which calls they hit.

use std::time::Duration;

use super::wire::Refusal;
use super::world::{Call, World};

#[derive(Clone, Debug)]
pub enum Effect {
    Throttle,
    InternalError,
    Refuse(Refusal),
    /// The call is never answered.
    Hang,
    Delay(Duration),
}

#[derive(Clone, Debug)]
pub struct Fault {
    /// An action, a service, or `*`.
    pub on: String,
    pub effect: Effect,
    pub share: f64,
    pub times: Option<usize>,
    /// Spares this many calls in any second.
    pub above_per_second: usize,
}

impl Fault {
    pub fn new(on: &str, effect: Effect) -> Self {
        Self {
            on: on.into(),
            effect,
            share: 1.0,
            times: None,
            above_per_second: 0,
        }
    }
}

impl World {
    pub(super) fn fault(&mut self, call: &Call) -> Option<Effect> {
        let (roll, now, calls) = (self.random.f64(), self.now, &self.calls);
        let fault = self.faults.iter_mut().find(|fault| {
            let hits =
                |call: &Call| [&call.action, &call.service, "*"].contains(&fault.on.as_str());
            let recent = || {
                calls
                    .iter()
                    .rev()
                    .take_while(|call| call.at > now - 1000)
                    .filter(|call| hits(call) && call.error.is_none())
                    .count()
            };
            hits(call)
                && fault.times != Some(0)
                && roll < fault.share
                && recent() >= fault.above_per_second
        })?;
        fault.times = fault.times.map(|times| times - 1);
        Some(fault.effect.clone())
    }
}
