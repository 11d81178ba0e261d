//! How far AWS's clock is from ours. Deadlines come in its time.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use aws_sdk_sqs::config::ConfigBag;
use aws_smithy_runtime_api::box_error::BoxError;
use aws_smithy_runtime_api::client::interceptors::Intercept;
use aws_smithy_runtime_api::client::interceptors::context::BeforeDeserializationInterceptorContextRef;
use aws_smithy_runtime_api::client::runtime_components::RuntimeComponents;

use crate::model::time::{Span, secs};
use crate::runtime::Clock;

/// The header has whole seconds, and takes a while to arrive.
const NOISE: Span = secs(3);

/// Reads the `Date` header of one call's answer.
#[derive(Clone, Debug, Default)]
pub struct ServerClock(Arc<AtomicI64>);

impl ServerClock {
    /// How far AWS is ahead.
    pub fn lead(&self) -> Span {
        let lead = self.0.load(Ordering::Relaxed);
        if lead.abs() < NOISE.0 {
            Span::ZERO
        } else {
            Span(lead)
        }
    }
}

impl Intercept for ServerClock {
    fn name(&self) -> &'static str {
        "ServerClock"
    }

    fn read_after_transmit(
        &self,
        context: &BeforeDeserializationInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        if let Some(date) = context.response().headers().get("date")
            && let Ok(stamp) = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(date)
        {
            self.0.store(
                stamp.as_millisecond() - Clock::System.now().0,
                Ordering::Relaxed,
            );
        }
        Ok(())
    }
}
