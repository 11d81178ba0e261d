//! A simulated AWS that speaks the real wire protocols. It follows AWS's documents and shares no code with the agent.

mod activities;
mod autoscaling;
mod calls;
mod ec2;
mod eks;
mod events;
mod faults;
mod hooks;
mod queue_settings;
mod refresh;
mod rules;
mod s3;
mod scaling;
mod server;
mod sqs;
mod statuses;
mod sts;
mod target_groups;
mod templates;
mod wire;
mod world;

pub use activities::NO_CAPACITY;
pub use faults::{Effect, Fault};
pub use rules::Rule;
pub use server::Simulator;
pub use target_groups::TargetGroup;
pub use wire::{Refusal, refuse, text};
pub use world::*;
