//! What every AWS call shares: its error's class, and its count.

use std::collections::BTreeSet;
use std::error::Error;

use aws_sdk_sqs::config::interceptors::FinalizerInterceptorContextRef;
use aws_sdk_sqs::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_sqs::error::{BoxError, ProvideErrorMetadata, SdkError};
use aws_smithy_runtime_api::client::orchestrator::Metadata;
use parking_lot::Mutex;

use crate::model::api::iam::{LAUNCH_RIGHTS, loss_without};
use crate::model::failure::{Class, Detail, Failure, Fallible, root_cause};
use crate::model::text::clip;
use crate::telemetry::metrics;

const THROTTLED: [&str; 4] = [
    "Throttling",
    "RequestLimitExceeded",
    "RequestThrottled",
    "TooManyRequests",
];

/// `action` is the call's name in an IAM policy.
pub fn failure<E: ProvideErrorMetadata + Error + 'static>(
    action: &str,
    error: &SdkError<E>,
) -> Failure {
    let status = error
        .raw_response()
        .map(|response| response.status().as_u16());
    // S3's answer to a HEAD has no body to give a code in.
    let is_forbidden = action == "s3:GetObject" && status == Some(403);
    let Some(code) = error.code().or(is_forbidden.then_some("AccessDenied")) else {
        return Failure::new(
            Class::Unavailable,
            format!("{action}: {}", root_cause(error)),
        );
    };
    let message = error.message().unwrap_or_default();
    let is = |codes: &[&str]| codes.iter().any(|known| code.contains(known));
    // Auto Scaling has one code for every refusal, so only the text tells these apart.
    let absent = code == "ValidationError"
        && [
            "No active Lifecycle Action",
            "No Lifecycle Hook found",
            "not found",
        ]
        .iter()
        .any(|text| message.contains(text));
    let class = match status {
        _ if is(&THROTTLED) => Class::Throttled,
        _ if is(&["AccessDenied", "UnauthorizedOperation"]) => Class::Denied,
        _ if is(&[
            "ExpiredToken",
            "InvalidClientTokenId",
            "AuthFailure",
            "SignatureDoesNotMatch",
            "UnrecognizedClient",
        ]) =>
        {
            Class::Unauthenticated
        }
        _ if absent
            || is(&[
                "NotFound",
                "NonExistentQueue",
                "QueueDoesNotExist",
                "NoSuchKey",
            ]) =>
        {
            Class::Gone
        }
        _ if is(&["ResourceContention", "InProgress", "ResourceInUse"]) => Class::Conflict,
        Some(400..500) => Class::Invalid,
        _ => Class::Unavailable,
    };
    static WARNED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let failure = Failure::new(class, format!("{action}: {code}: {}", clip(message, 400)));
    if class != Class::Denied {
        return failure;
    }
    let action = missing_right(action, message);
    if WARNED.lock().insert(action.to_owned()) {
        tracing::warn!(
            "{action} is denied, so {}; allow it in the IAM policy",
            loss_without(action)
        );
    }
    Failure {
        detail: Detail::IamDenial {
            action: action.to_owned(),
        },
        ..failure.with_fix(format!("allow {action} in the IAM policy"))
    }
}

/// Some calls need further rights, and are then denied although their own action is allowed.
fn missing_right<'a>(action: &'a str, message: &'a str) -> &'a str {
    let named = message
        .split_once("not authorized to perform: ")
        .and_then(|(_, rest)| rest.split([' ', '.', ',']).next());
    match named {
        Some(named)
            if named.contains(':')
                && named.len() < 80
                && named
                    .bytes()
                    .all(|b| b.is_ascii_alphanumeric() || b == b':')
                && !named.starts_with("sqs:") =>
        {
            named
        }
        // Auto Scaling has tried a launch in our name, and does not say what it lacked.
        _ if action.starts_with("autoscaling:")
            && message.to_lowercase().contains("launch template") =>
        {
            LAUNCH_RIGHTS
        }
        _ => action,
    }
}

/// Counts each attempt, so that throttling shows even when the SDK's retries get past it.
#[derive(Debug)]
pub struct Counter;

impl Intercept for Counter {
    fn name(&self) -> &'static str {
        "Counter"
    }

    fn read_after_attempt(
        &self,
        context: &FinalizerInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        config: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let Some(call) = config.load::<Metadata>() else {
            return Ok(());
        };
        let outcome = match context.response() {
            None => "unavailable",
            Some(response) if response.status().is_success() => "ok",
            Some(response) => {
                let body = String::from_utf8_lossy(response.body().bytes().unwrap_or_default());
                if response.status().as_u16() == 429
                    || THROTTLED.iter().any(|code| body.contains(code))
                {
                    "throttled"
                } else {
                    "error"
                }
            }
        };
        let service = call.service().to_lowercase().replace(' ', "");
        metrics()
            .aws_calls
            .with_label_values(&[service.as_str(), call.name(), outcome])
            .inc();
        Ok(())
    }
}

/// AWS gives an unset field, or the end of the pages, as nothing or as an empty string.
pub(super) fn non_empty(text: Option<String>) -> Option<String> {
    text.filter(|text| !text.is_empty())
}

/// Follows the tokens of a paged read.
pub(super) async fn all_pages<T, F>(page: impl Fn(Option<String>) -> F) -> Fallible<Vec<T>>
where
    F: Future<Output = Fallible<(Option<Vec<T>>, Option<String>)>>,
{
    let mut all = Vec::new();
    let mut token = None;
    loop {
        let (items, next) = page(token).await?;
        all.extend(items.into_iter().flatten());
        token = non_empty(next);
        if token.is_none() {
            return Ok(all);
        }
    }
}
