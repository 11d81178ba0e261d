//! The Kubernetes edge: the management cluster and the workload clusters.

pub mod api;
pub mod budgets;
pub mod client;
pub mod connections;
pub mod crds;
pub mod events;
pub mod kinds;
pub mod kubeconfig;
pub mod lease;
pub mod lookups;
pub mod management;
mod metadata;
pub mod presence;
pub mod raw;
mod read;
mod refusals;
pub mod shared_watches;
pub mod store;
pub mod surge;
pub mod survey;
pub mod workload;
