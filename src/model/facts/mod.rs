//! What was seen in AWS and in Kubernetes, cut down to what planners read.

pub mod activity;
pub mod aws_identity;
pub mod cluster;
pub mod drain_rule;
pub mod group;
pub mod hook;
pub mod instance;
pub mod instance_view;
pub mod known;
pub mod lag;
pub mod launch_template;
pub mod lifecycle;
pub mod machine;
pub mod message;
pub mod meta;
pub mod milestone;
pub mod mode;
pub mod notice;
pub mod objects;
pub mod pool;
pub mod pool_spec;
pub mod pool_view;
pub mod queue_address;
pub mod scope;
pub mod tracked_pool;
pub mod workload;
