//! A real Kubernetes control plane, and stand-ins for what cannot run here.

mod client;
mod control_plane;
mod crds;
mod kubelet;
mod machines;
pub mod managers;

pub use client::{Kube, items, name_of};
pub use control_plane::{ControlPlane, Options};
pub use crds::documents;
pub use kubelet::{EXIT_AFTER, Moment, READY_AFTER};
