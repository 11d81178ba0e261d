//! What an EC2 state change sets off.

use crate::model::facts::instance::InstanceState;
use crate::model::facts::instance_view::InstanceView;

/// What to do about an instance's new state.
#[derive(Debug, PartialEq)]
pub enum Reaction {
    Nothing,
    ReadInstance,
    /// It is going down, and nothing led us to expect that.
    NoteCauseAndRead,
}

pub fn reaction(view: &InstanceView, state: InstanceState) -> Reaction {
    if view.instance_state() == Some(state) || view.is_gone() {
        return Reaction::Nothing;
    }
    let is_drained = view
        .record
        .as_ref()
        .is_some_and(|record| record.status.drained_at.is_some());
    let is_expected =
        view.is_terminating() || view.is_warm() || (is_drained && view.open_record().is_some());
    if !is_expected && !state.is_up() {
        return Reaction::NoteCauseAndRead;
    }
    // Nothing is waiting to hear that a drained instance has begun to shut down.
    if is_drained && state == InstanceState::ShuttingDown {
        Reaction::Nothing
    } else {
        Reaction::ReadInstance
    }
}
