//! The shipped binary against a real API server. One test binary, so that all tests share one control plane.

mod accounts;
mod causes;
mod chaos;
mod coexistence;
mod commands;
mod deletion;
mod drain;
mod full_pools;
mod full_rollouts;
mod hooks;
mod intake;
mod joining;
mod leadership;
mod machines;
mod pairs;
mod process;
mod propagation;
mod retirement;
mod shared_rollouts;
mod shipping;
mod standalone;
mod upgrade;
mod versions;
mod webhooks;
