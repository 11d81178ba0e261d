//! poolwarden looks after the EC2 instances in Cluster API machine pools.
//!
//! The product is the binary. This library exists for it and its tests, and offers no stable interface.

// These panic on a closed pipe. Commands print through `cli::output`.
#![cfg_attr(not(test), deny(clippy::print_stdout, clippy::print_stderr))]

mod agent;
mod aws;
mod cli;
#[doc(hidden)]
pub mod internals;
mod k8s;
mod model;
mod notify;
mod nth;
mod plan;
mod runtime;
mod telemetry;

pub use cli::main;
