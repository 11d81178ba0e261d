//! What is said of a pass or a call that has failed.

use std::fmt::Display;
use std::panic::AssertUnwindSafe;

use futures::FutureExt;

use crate::model::failure::{Class, Failure, Fallible};
use crate::telemetry::metrics;

/// Turns a panic into a failure, so that it is retried and stops nothing else.
pub async fn caught<T>(work: impl Future<Output = Fallible<T>>) -> Fallible<T> {
    AssertUnwindSafe(work)
        .catch_unwind()
        .await
        .unwrap_or_else(|_| {
            metrics().errors.with_label_values(&["any", "panic"]).inc();
            Err(Failure::new(Class::Invalid, "the pass panicked"))
        })
}

/// Counts the failure, and logs it unless the last one was of the same class.
pub fn report(name: &str, key: &dyn Display, failure: &Failure, last: Option<Class>) {
    metrics()
        .errors
        .with_label_values(&[name, failure.class.label()])
        .inc();
    // A conflict is a cache a moment behind, and a denial is logged where it happens.
    if failure.class != Class::Conflict && !failure.is_iam_denial() && last != Some(failure.class) {
        tracing::warn!(r#loop = name, %key, error = %failure, "failed; retrying");
    }
}
