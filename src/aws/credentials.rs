//! The SDK's configuration, with our own credentials or those of a cluster's identity.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use aws_config::sts::AssumeRoleProvider;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_credential_types::Credentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider, future};
use futures::future::BoxFuture;

use crate::model::api::names;
use crate::model::facts::aws_identity::{AwsIdentity, StaticKeys};
use crate::model::failure::{Class, Failure, Fallible, root_cause};

/// Reads the keys of a static identity, by its Secret's name.
pub type KeyReader = Arc<dyn Fn(String) -> BoxFuture<'static, Fallible<StaticKeys>> + Send + Sync>;

/// Loads the SDK's usual configuration, and checks that it gives credentials.
pub async fn load_config(region: Option<String>, endpoint: Option<&str>) -> Fallible<SdkConfig> {
    let timeouts = TimeoutConfig::builder()
        .connect_timeout(Duration::from_secs(3))
        .operation_attempt_timeout(Duration::from_secs(10));
    let mut loader =
        aws_config::defaults(BehaviorVersion::latest()).timeout_config(timeouts.build());
    if let Some(region) = region {
        loader = loader.region(Region::new(region));
    }
    if let Some(endpoint) = endpoint {
        loader = loader.endpoint_url(endpoint);
    }
    let config = loader.load().await;
    let credentials = match config.credentials_provider() {
        Some(provider) => provider.provide_credentials().await,
        None => Err(CredentialsError::not_loaded("no provider")),
    };
    match credentials {
        Ok(_) => Ok(config),
        Err(error) => {
            let cause = if matches!(error, CredentialsError::CredentialsNotLoaded(_)) {
                "none were found".to_owned()
            } else {
                root_cause(&error)
            };
            let fix = "give the pod a role (IRSA or Pod Identity), or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY";
            Err(Failure::new(
                Class::Unauthenticated,
                format!("no AWS credentials ({cause})"),
            )
            .with_fix(fix))
        }
    }
}

/// Well within the time that the SDK gives a provider.
const REREAD_PATIENCE: Duration = Duration::from_secs(2);

/// Short-lived, so that a rotated Secret is read again. Heartbeats must not depend on the management cluster, so the last keys are kept.
struct SecretKeys {
    name: String,
    read: KeyReader,
    last: parking_lot::Mutex<Option<StaticKeys>>,
}

impl SecretKeys {
    async fn keys(&self) -> Fallible<StaticKeys> {
        let read = (self.read)(self.name.clone());
        let Some(last) = self.last.lock().clone() else {
            return read.await;
        };
        match tokio::time::timeout(REREAD_PATIENCE, read).await {
            Ok(Ok(keys)) => Ok(keys),
            // The Secret has been deleted or emptied, which withdraws the keys.
            Ok(Err(failure)) if failure.class == Class::Invalid => Err(failure),
            Ok(Err(_)) | Err(_) => Ok(last),
        }
    }
}

impl std::fmt::Debug for SecretKeys {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

impl ProvideCredentials for SecretKeys {
    fn provide_credentials<'a>(&'a self) -> future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        future::ProvideCredentials::new(async {
            let keys = self.keys().await;
            *self.last.lock() = keys.as_ref().ok().cloned();
            let keys = keys.map_err(CredentialsError::provider_error)?;
            Ok(Credentials::new(
                keys.id,
                keys.secret,
                keys.session_token,
                Some(SystemTime::now() + Duration::from_secs(120)),
                "Secret",
            ))
        })
    }
}

/// Each role is given its source as a provider, not as credentials, so that every link renews itself.
pub(super) async fn config_for(
    base: &SdkConfig,
    aws_identity: &AwsIdentity,
    read_keys: &KeyReader,
) -> SdkConfig {
    let mut config = base
        .to_builder()
        .region(Region::new(aws_identity.region.clone()))
        .build();
    let signed_by =
        |config: SdkConfig, provider| config.into_builder().credentials_provider(provider).build();
    if let Some(name) = &aws_identity.secret {
        config = signed_by(
            config,
            SharedCredentialsProvider::new(SecretKeys {
                name: name.clone(),
                read: read_keys.clone(),
                last: Default::default(),
            }),
        );
    }
    for role in &aws_identity.roles {
        let session_name = role
            .session_name
            .as_deref()
            .filter(|name| !name.is_empty())
            .unwrap_or(names::AGENT);
        // Our own credentials are usually a role's, and AWS allows a chained role an hour at most.
        let length = Duration::from_secs(role.duration_seconds.unwrap_or(3600).clamp(900, 3600));
        let mut builder = AssumeRoleProvider::builder(&role.arn)
            .session_name(session_name)
            .session_length(length)
            .configure(&config);
        if let Some(id) = role.external_id.as_ref().filter(|id| !id.is_empty()) {
            builder = builder.external_id(id);
        }
        if let Some(policy) = role
            .inline_policy
            .as_ref()
            .filter(|policy| !policy.is_empty())
        {
            builder = builder.policy(policy);
        }
        config = signed_by(
            config,
            SharedCredentialsProvider::new(builder.build().await),
        );
    }
    config
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use futures::future::{pending, ready};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn static_keys_outlast_an_outage_and_not_their_secret() {
        let keys = StaticKeys {
            id: "KEY".into(),
            secret: "dummy".into(),
            session_token: None,
        };
        let failing = |class| ready(Err(Failure::new(class, "no"))).boxed();
        let answers = [
            (ready(Ok(keys)).boxed(), true),
            (failing(Class::Unavailable), true),
            (pending().boxed(), true),
            (failing(Class::Invalid), false),
            (failing(Class::Unavailable), false),
        ];
        let (reads, expected): (Vec<_>, Vec<_>) = answers.into_iter().unzip();
        let reads = parking_lot::Mutex::new(reads.into_iter());
        let reader: KeyReader = Arc::new(move |_| reads.lock().next().unwrap());
        let identity = AwsIdentity {
            secret: Some("keys".into()),
            ..AwsIdentity::default()
        };
        let config = config_for(&SdkConfig::builder().build(), &identity, &reader).await;
        let provider = config.credentials_provider().unwrap();
        for (index, has_keys) in expected.into_iter().enumerate() {
            assert_eq!(
                provider.provide_credentials().await.is_ok(),
                has_keys,
                "read {index}"
            );
        }
    }
}
