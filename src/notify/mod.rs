//! Notifications of milestones, and the webhook that sends them.

pub mod fields;
mod listener;
pub mod template;
#[cfg(test)]
mod template_tests;
mod webhook;

pub use listener::Listener;
pub use webhook::{DEFAULT_TEMPLATE, Options, Webhook};
