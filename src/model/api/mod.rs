//! What users and later releases read: the CRDs, annotations, names, and what is set up in AWS. No stored or printed name may change.

pub mod condition;
pub mod disruption;
pub mod drain_options;
pub mod forecast;
pub mod frozen;
pub mod iam;
pub mod names;
pub mod policy;
pub mod policy_status;
pub mod queue_setup;
pub mod receipt;
pub mod repair;
pub mod retirement;
mod retirement_status;
pub mod rollout_state;
pub mod selector;
pub mod taint;
