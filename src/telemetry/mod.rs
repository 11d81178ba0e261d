//! Metrics, logs and health.

pub mod health;
pub mod logs;
mod metrics;
pub mod server;
#[cfg(test)]
mod server_tests;

pub use metrics::metrics;
