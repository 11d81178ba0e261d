//! The real AWS: a session per identity and region, rate-limited per account and region.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use aws_config::{Region, SdkConfig};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::credentials::config_for;
pub use super::credentials::{KeyReader, load_config};
use super::session::{Limits, Session};
use super::{Account, Cloud};
use crate::model::facts::aws_identity::{AwsIdentity, arn_account};
use crate::runtime::Fence;

/// Opens each identity's session once. Sessions in the same account and region share their rate limits.
pub struct Sdk {
    pub config: SdkConfig,
    fence: Arc<Fence>,
    rate: u32,
    read_keys: KeyReader,
    sessions: Mutex<HashMap<AwsIdentity, Arc<OnceCell<Arc<Session>>>>>,
    limits: Mutex<HashMap<(String, String), Arc<Limits>>>,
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

    async fn open(&self, aws_identity: &AwsIdentity) -> Arc<Session> {
        let config = config_for(&self.config, aws_identity, &self.read_keys).await;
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
        let quota = (
            account.clone().unwrap_or_else(|| aws_identity.to_string()),
            aws_identity.region.clone(),
        );
        let limits = self
            .limits
            .lock()
            .entry(quota)
            .or_insert_with(|| Arc::new(Limits::new(self.rate)))
            .clone();
        Arc::new(Session::new(&config, account, limits, self.fence.clone()))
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
