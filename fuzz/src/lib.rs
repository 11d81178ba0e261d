//! The agent's parsers, compiled from its own source, because instrumenting the AWS SDK with them would take an hour.

#[path = "../../src/model/mod.rs"]
pub mod model;
#[path = "../../src/notify/template/mod.rs"]
pub mod template;

/// An error goes into a log line.
pub fn check_error(error: &str) {
    assert!(
        error.len() < 2000 && !error.contains(char::is_control),
        "{error:?}"
    );
}
