//! One identity's clients, and the rate limits and the fence that its calls pass through.

use std::error::Error;
use std::sync::Arc;

use aws_config::SdkConfig;
use aws_credential_types::provider::SharedCredentialsProvider;
use aws_sdk_sqs::error::{ProvideErrorMetadata, SdkError};

use super::calls::{Counter, failure};
use crate::model::failure::{Class, Fallible};
use crate::model::time::Time;
use crate::runtime::{Fence, Priority, RateLimit};

/// Behind heartbeats and completions, ahead of routine reads.
pub(super) const CONFIRMING: Priority = Priority::By(Time::NEVER);

/// AWS throttles each service apart.
pub(super) struct Limits {
    autoscaling: RateLimit,
    load_balancing: RateLimit,
    others: RateLimit,
}

impl Limits {
    pub(super) fn new(per_second: u32) -> Self {
        Self {
            autoscaling: RateLimit::new(per_second),
            load_balancing: RateLimit::new(per_second),
            others: RateLimit::new(per_second),
        }
    }
}

/// One identity in one region. A call made through `read` or `change` is rate-limited, and `change` is fenced too.
pub struct Session {
    pub(super) autoscaling: aws_sdk_autoscaling::Client,
    pub(super) ec2: aws_sdk_ec2::Client,
    pub(super) eks: aws_sdk_eks::Client,
    pub(super) load_balancing: aws_sdk_elasticloadbalancingv2::Client,
    pub(super) s3: aws_sdk_s3::Client,
    pub(super) ssm: aws_sdk_ssm::Client,
    pub(super) credentials: Option<SharedCredentialsProvider>,
    pub(super) account: Option<String>,
    limits: Arc<Limits>,
    pub(super) fence: Arc<Fence>,
}

impl Session {
    pub(super) fn new(
        config: &SdkConfig,
        account: Option<String>,
        limits: Arc<Limits>,
        fence: Arc<Fence>,
    ) -> Self {
        Self {
            autoscaling: aws_sdk_autoscaling::Client::from_conf(
                aws_sdk_autoscaling::config::Builder::from(config)
                    .interceptor(Counter)
                    .build(),
            ),
            ec2: aws_sdk_ec2::Client::from_conf(
                aws_sdk_ec2::config::Builder::from(config)
                    .interceptor(Counter)
                    .build(),
            ),
            eks: aws_sdk_eks::Client::from_conf(
                aws_sdk_eks::config::Builder::from(config)
                    .interceptor(Counter)
                    .build(),
            ),
            load_balancing: aws_sdk_elasticloadbalancingv2::Client::from_conf(
                aws_sdk_elasticloadbalancingv2::config::Builder::from(config)
                    .interceptor(Counter)
                    .build(),
            ),
            s3: aws_sdk_s3::Client::from_conf(
                aws_sdk_s3::config::Builder::from(config)
                    .interceptor(Counter)
                    .build(),
            ),
            credentials: config.credentials_provider(),
            ssm: aws_sdk_ssm::Client::from_conf(
                aws_sdk_ssm::config::Builder::from(config)
                    .interceptor(Counter)
                    .build(),
            ),
            account,
            limits,
            fence,
        }
    }

    fn limit(&self, action: &str) -> &RateLimit {
        if action.starts_with("autoscaling:") {
            &self.limits.autoscaling
        } else if action.starts_with("elasticloadbalancing:") {
            &self.limits.load_balancing
        } else {
            &self.limits.others
        }
    }

    fn outcome<T, E: ProvideErrorMetadata + Error + 'static>(
        &self,
        action: &str,
        result: Result<T, SdkError<E>>,
    ) -> Fallible<T> {
        result
            .map_err(|error| failure(action, &error))
            .inspect_err(|failure| {
                if failure.class == Class::Throttled {
                    self.limit(action).empty();
                }
            })
    }

    /// `action` is the call's name in an IAM policy.
    pub(super) async fn read<T, E>(
        &self,
        action: &str,
        priority: Priority,
        call: impl Future<Output = Result<T, SdkError<E>>>,
    ) -> Fallible<T>
    where
        E: ProvideErrorMetadata + Error + 'static,
    {
        self.limit(action).admit(priority).await;
        self.outcome(action, Box::pin(call).await)
    }

    pub(super) async fn change<T, E>(
        &self,
        action: &str,
        priority: Priority,
        call: impl Future<Output = Result<T, SdkError<E>>>,
    ) -> Fallible
    where
        E: ProvideErrorMetadata + Error + 'static,
    {
        self.limit(action).admit(priority).await;
        if self.fence.admit()? {
            self.outcome(action, Box::pin(call).await)?;
        }
        Ok(())
    }
}
