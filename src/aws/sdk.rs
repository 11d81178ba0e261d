//! The real AWS: a session per identity and region, rate-limited per account and region.

use std::collections::HashMap;
use std::error::Error;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use aws_config::sts::AssumeRoleProvider;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_credential_types::Credentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider, future};
use aws_sdk_sqs::error::{ProvideErrorMetadata, SdkError};
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::calls::{Counter, failure};
use super::{Account, Cloud};
use crate::model::action::AwsWrite;
use crate::model::api::names;
use crate::model::facts::aws_identity::{AwsIdentity, StaticKeys, arn_account};
use crate::model::facts::group::{Group, GroupMember, NodeGroup};
use crate::model::facts::hook::Hook;
use crate::model::facts::instance::Instance;
use crate::model::facts::launch_template::{Found, Query, Refresh, Template};
use crate::model::failure::{Class, Failure, Fallible, root_cause};
use crate::model::ids::InstanceId;
use crate::runtime::{Fence, Priority, RateLimit};

/// Reads the keys of a static identity, by its Secret's name.
pub type KeyReader = Arc<dyn Fn(String) -> BoxFuture<'static, Fallible<StaticKeys>> + Send + Sync>;

pub struct Sdk {
    pub config: SdkConfig,
    fence: Arc<Fence>,
    rate: u32,
    read_keys: KeyReader,
    sessions: Mutex<HashMap<AwsIdentity, Arc<OnceCell<Arc<Session>>>>>,
    limits: Mutex<HashMap<(String, String), Arc<Limits>>>,
}

/// AWS throttles each service apart.
pub(super) struct Limits {
    autoscaling: RateLimit,
    others: RateLimit,
}

pub struct Session {
    pub(super) autoscaling: aws_sdk_autoscaling::Client,
    pub(super) ec2: aws_sdk_ec2::Client,
    pub(super) eks: aws_sdk_eks::Client,
    pub(super) ssm: aws_sdk_ssm::Client,
    account: Option<String>,
    limits: Arc<Limits>,
    pub(super) fence: Arc<Fence>,
}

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
    let provider = config
        .credentials_provider()
        .ok_or_else(|| CredentialsError::not_loaded("no provider"));
    match async { provider?.provide_credentials().await }.await {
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

/// Short-lived, so that a rotated Secret is read again.
struct SecretKeys {
    name: String,
    read: KeyReader,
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
            let keys = (self.read)(self.name.clone())
                .await
                .map_err(CredentialsError::provider_error)?;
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

impl Sdk {
    pub fn new(config: SdkConfig, fence: Arc<Fence>, rate: u32, read_keys: KeyReader) -> Self {
        Self {
            config,
            fence,
            rate,
            read_keys,
            sessions: Mutex::default(),
            limits: Mutex::default(),
        }
    }

    /// Each role is given its source as a provider, not as credentials, so that every link renews itself.
    async fn configure(&self, aws_identity: &AwsIdentity) -> SdkConfig {
        let mut config = self
            .config
            .to_builder()
            .region(Region::new(aws_identity.region.clone()))
            .build();
        let signed_by = |config: SdkConfig, provider| {
            config.into_builder().credentials_provider(provider).build()
        };
        if let Some(name) = &aws_identity.secret {
            config = signed_by(
                config,
                SharedCredentialsProvider::new(SecretKeys {
                    name: name.clone(),
                    read: self.read_keys.clone(),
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
            let length =
                Duration::from_secs(role.duration_seconds.unwrap_or(3600).clamp(900, 3600));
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

    async fn open(&self, aws_identity: &AwsIdentity) -> Arc<Session> {
        let config = self.configure(aws_identity).await;
        let account = match aws_identity.roles.last() {
            Some(role) => arn_account(&role.arn).map(str::to_owned),
            None => {
                let asked = aws_sdk_sts::Client::new(&config)
                    .get_caller_identity()
                    .send();
                tokio::time::timeout(Duration::from_secs(2), asked)
                    .await
                    .ok()
                    .and_then(|answer| answer.ok()?.account)
            }
        };
        let limited = (
            account.clone().unwrap_or_else(|| aws_identity.to_string()),
            aws_identity.region.clone(),
        );
        let fresh = || {
            Arc::new(Limits {
                autoscaling: RateLimit::new(self.rate),
                others: RateLimit::new(self.rate),
            })
        };
        let limits = self
            .limits
            .lock()
            .entry(limited)
            .or_insert_with(fresh)
            .clone();
        Arc::new(Session {
            autoscaling: aws_sdk_autoscaling::Client::from_conf(
                aws_sdk_autoscaling::config::Builder::from(&config)
                    .interceptor(Counter)
                    .build(),
            ),
            ec2: aws_sdk_ec2::Client::from_conf(
                aws_sdk_ec2::config::Builder::from(&config)
                    .interceptor(Counter)
                    .build(),
            ),
            eks: aws_sdk_eks::Client::from_conf(
                aws_sdk_eks::config::Builder::from(&config)
                    .interceptor(Counter)
                    .build(),
            ),
            ssm: aws_sdk_ssm::Client::from_conf(
                aws_sdk_ssm::config::Builder::from(&config)
                    .interceptor(Counter)
                    .build(),
            ),
            fence: self.fence.clone(),
            account,
            limits,
        })
    }
}

#[async_trait]
impl Cloud for Sdk {
    async fn account(&self, aws_identity: &AwsIdentity) -> Arc<dyn Account> {
        let cell = self
            .sessions
            .lock()
            .entry(aws_identity.clone())
            .or_default()
            .clone();
        cell.get_or_init(|| self.open(aws_identity)).await.clone()
    }

    fn default_region(&self) -> Option<String> {
        self.config.region().map(Region::to_string)
    }
}

impl Session {
    fn limit(&self, action: &str) -> &RateLimit {
        if action.starts_with("autoscaling:") {
            &self.limits.autoscaling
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

#[async_trait]
impl Account for Session {
    fn id(&self) -> Option<String> {
        self.account.clone()
    }

    async fn groups(&self, names: &[String]) -> Fallible<Vec<(Group, Fallible<Vec<GroupMember>>)>> {
        self.describe_groups(names).await
    }

    async fn hooks(&self, group: &str) -> Fallible<Vec<Hook>> {
        self.describe_hooks(group).await
    }

    async fn instances(&self, ids: &[InstanceId]) -> Fallible<Vec<(InstanceId, Instance)>> {
        self.describe_instances(ids).await
    }

    async fn tagged(&self, tag: Option<&str>) -> Fallible<Vec<(InstanceId, Instance)>> {
        self.describe_tagged(tag).await
    }

    async fn group_members(&self, ids: &[InstanceId]) -> Fallible<Vec<(String, GroupMember)>> {
        self.describe_seats(ids).await
    }

    async fn node_group(&self, cluster: &str, name: &str) -> Fallible<NodeGroup> {
        self.describe_node_group(cluster, name).await
    }

    async fn updates(
        &self,
        cluster: &str,
        name: &str,
        known: &[Refresh],
    ) -> Fallible<Vec<Refresh>> {
        self.describe_updates(cluster, name, known).await
    }

    async fn refreshes(&self, group: &str) -> Fallible<Vec<Refresh>> {
        self.describe_refreshes(group).await
    }

    async fn template(
        &self,
        name: &str,
        known: Option<&Template>,
        depth: i64,
    ) -> Fallible<Option<Template>> {
        self.describe_template(name, known, depth).await
    }

    async fn look_up(&self, query: &Query) -> Fallible<Found> {
        self.find(query).await
    }

    async fn write(&self, write: &AwsWrite) -> Fallible {
        self.write_to_group(write).await
    }
}
