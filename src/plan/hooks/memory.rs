//! What is remembered during one wait on a lifecycle hook, and what AWS's answers add to it.

use std::collections::BTreeMap;

use crate::model::action::{Action, AwsWrite};
use crate::model::event::EventText;
use crate::model::facts::hook::HookResult;
use crate::model::facts::instance_view::InstanceView;
use crate::model::facts::known::Known;
use crate::model::facts::milestone::Milestone;
use crate::model::failure::{Class, Fallible, unless_gone};
use crate::model::time::Time;
use crate::plan::Step;

/// What this process has done during one wait. Losing it costs an early heartbeat at most.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Memory {
    /// Identifies the wait: the first read that showed it.
    pub wait: Time,
    pub heartbeats: BTreeMap<String, Time>,
    /// When each launch hook was completed.
    pub settled: BTreeMap<String, Time>,
    /// Since when the Nodes have been in sight without a break.
    pub watching_since: Option<Time>,
    pub ready_since: Option<Time>,
}

/// What follows from AWS's answer to a heartbeat or a completion.
#[derive(Debug, Default, PartialEq)]
pub struct Sequel {
    /// The wait has ended, or may have.
    pub read_group: bool,
    pub milestone: Option<Milestone>,
    /// For the MachinePool.
    pub event: Option<EventText>,
}

impl Memory {
    /// What was remembered, if the instance is still in the same wait, with what the view adds to it.
    pub fn resume(remembered: Option<Self>, view: &InstanceView, now: Time) -> Option<Self> {
        let wait = view.member()?.since;
        let mut memory = match remembered {
            Some(memory) if memory.wait == wait => memory,
            _ => Self {
                wait,
                ..Self::default()
            },
        };
        if view.node == Known::Unknown {
            memory.watching_since = None;
        } else {
            memory.watching_since.get_or_insert(now);
        }
        if view.is_node_usable() {
            memory.ready_since.get_or_insert(now);
        } else {
            memory.ready_since = None;
        }
        Some(memory)
    }

    /// An error is retried. So is a completion that finds no action, which may have yet to begin.
    pub fn learn(&mut self, step: &Step, result: Fallible, now: Time) -> Fallible<Sequel> {
        let mut sequel = Sequel::default();
        match &step.action {
            Action::Aws(AwsWrite::Heartbeat(action)) => {
                // One that IAM denies is tried again at the usual pace, not at once.
                if !result
                    .as_ref()
                    .is_err_and(|failure| failure.class == Class::Denied)
                {
                    sequel.read_group = unless_gone(result)?.is_none();
                }
                self.heartbeats.insert(action.hook.clone(), now);
            }
            Action::Aws(AwsWrite::Complete(action, hook_result)) => {
                result?;
                self.settled.insert(action.hook.clone(), now);
                sequel.read_group = true;
                if *hook_result == HookResult::Continue {
                    sequel.milestone = Some(Milestone::Launched);
                } else {
                    let message = format!(
                        "Abandoned the launch of {}: {}",
                        action.instance, step.reason
                    );
                    sequel.event = Some(EventText::warning("LaunchAbandoned", message));
                }
            }
            _ => result?,
        }
        Ok(sequel)
    }
}
