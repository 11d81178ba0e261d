//! Leader election by compare-and-swap on a Lease. Expiry is judged by how long it has stood unchanged, so clocks need not agree.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use super::api::{Api, Request, Verb};
use super::kinds;
use super::raw::{Raw, text};
use crate::model::api::names;
use crate::model::facts::share::Share;
use crate::model::failure::{Class, Failure, Fallible};
use crate::model::ids::Key;
use crate::runtime::{Fence, Priority};

/// How long a standby waits for a silent leader.
pub const DURATION: Duration = Duration::from_secs(15);
/// How long a renewal lets the leader act. The rest of `DURATION` is for its calls in flight.
const TERM: Duration = Duration::from_secs(10);
pub const RENEW_EVERY: Duration = Duration::from_secs(2);
const POLL_EVERY: Duration = Duration::from_millis(500);
const CALL_TIMEOUT: Duration = Duration::from_secs(3);

/// A standalone agent may have no policy to report in. Without an election, this is all that shows that it has run.
pub async fn mark_unelected(api: &Api, key: &Key) -> Fallible {
    let lease = api.get(kinds::LEASE, key).await?;
    if lease.is_some_and(|lease| lease.meta().has(names::UNELECTED)) {
        return Ok(());
    }
    let metadata = json!({"name": key.name, "labels": {names::APP_NAME: names::AGENT}, "annotations": {names::UNELECTED: "true"}});
    let request = Request::new(
        Verb::Apply,
        kinds::LEASE,
        key,
        json!({"metadata": metadata}),
    );
    api.send(&request, Priority::Tidying).await.map(drop)
}

/// One replica's bid to lead. It keeps the fence closed except for `TERM` after each claim that succeeds.
pub struct Lease {
    api: Api,
    fence: Arc<Fence>,
    key: Key,
    identity: String,
    share: Share,
}

impl Lease {
    pub fn new(api: &Api, key: Key, identity: String, share: Share) -> Self {
        api.fence.hold_until(Instant::now());
        Self {
            api: api.unfenced(),
            fence: api.fence.clone(),
            key,
            identity,
            share,
        }
    }

    fn holder(lease: &Raw) -> Option<String> {
        text(&lease.spec["holderIdentity"])
    }

    async fn call<T>(&self, call: impl Future<Output = Fallible<T>>) -> Fallible<T> {
        timeout(CALL_TIMEOUT, call).await.unwrap_or_else(|_| {
            self.api.transport.reconnect();
            Err(Failure::new(
                Class::Unavailable,
                "the Lease gave no answer in 3s",
            ))
        })
    }

    /// Fails if the Lease is no longer as it was read.
    async fn swap(&self, read: Option<&Raw>, spec: Value) -> Fallible<Raw> {
        let labels = json!({names::APP_NAME: names::AGENT});
        let mut annotations = json!({
            names::UNELECTED: null,
            names::SERVED_NAMESPACE: self.share.namespace,
            names::SERVED_FILTER: self.share.watch_filter,
        });
        let request = match read.map(Raw::meta) {
            Some(meta) => {
                let metadata = json!({"labels": labels, "annotations": annotations});
                Request::merge(
                    kinds::LEASE,
                    &meta,
                    json!({"metadata": metadata, "spec": spec}),
                )
                .unless_changed(&meta)
            }
            None => {
                if let Some(fields) = annotations.as_object_mut() {
                    fields.retain(|_, value| !value.is_null());
                }
                let metadata =
                    json!({"name": self.key.name, "labels": labels, "annotations": annotations});
                Request::new(
                    Verb::Create,
                    kinds::LEASE,
                    &self.key,
                    json!({"metadata": metadata, "spec": spec}),
                )
            }
        };
        self.call(self.api.send(&request, Priority::First)).await
    }

    async fn claim(&self, read: Option<&Raw>) -> Fallible<Raw> {
        let began = Instant::now();
        let now = format!(
            "{:.6}",
            jiff::Timestamp::from_millisecond(self.api.clock.now().0).unwrap_or_default()
        );
        let mut spec = json!({"holderIdentity": self.identity, "leaseDurationSeconds": DURATION.as_secs(), "renewTime": now});
        if read.and_then(Self::holder).as_ref() != Some(&self.identity) {
            let transitions = read.map_or(0, |lease| {
                lease.spec["leaseTransitions"].as_i64().unwrap_or(0) + 1
            });
            spec["acquireTime"] = now.into();
            spec["leaseTransitions"] = transitions.into();
        }
        let claimed = self.swap(read, spec).await?;
        self.fence.hold_until(began + TERM);
        Ok(claimed)
    }

    /// Waits to be the leader, and says meanwhile what keeps it from trying. Only a refusal ends the wait.
    pub async fn acquire(&self, report: impl Fn(Option<&Failure>)) -> Fallible<Raw> {
        // A held Lease that has been deleted still has a leader, until that one's term ends.
        let mut held: Option<(u64, Instant)> = None;
        loop {
            let attempt = async {
                let read = self.call(self.api.get(kinds::LEASE, &self.key)).await?;
                if let Some(lease) = &read {
                    let version = lease.version();
                    if Self::holder(lease).is_none_or(|holder| holder == self.identity) {
                        held = None;
                    } else if held.is_none_or(|(seen, _)| seen != version) {
                        held = Some((version, Instant::now()));
                    }
                }
                if held.is_some_and(|(_, since)| since.elapsed() < DURATION) {
                    Ok(None)
                } else {
                    self.claim(read.as_ref()).await.map(Some)
                }
            };
            let result: Fallible<Option<Raw>> = attempt.await;
            report(
                result
                    .as_ref()
                    .err()
                    .filter(|failure| failure.class != Class::Conflict),
            );
            match result {
                Ok(Some(lease)) => return Ok(lease),
                Err(failure)
                    if matches!(failure.class, Class::Denied | Class::Invalid | Class::Gone) =>
                {
                    return Err(failure);
                }
                _ => sleep(POLL_EVERY).await,
            }
        }
    }

    /// Renews until another holds the Lease, and gives its name. While renewals fail, the fence closes by itself.
    pub async fn hold(&self, mut lease: Raw, report: impl Fn(Option<&Failure>)) -> String {
        let mut pause = RENEW_EVERY;
        loop {
            sleep(pause).await;
            let mut result = self.claim(Some(&lease)).await;
            if result
                .as_ref()
                .is_err_and(|failure| matches!(failure.class, Class::Conflict | Class::Gone))
            {
                result = match self.call(self.api.get(kinds::LEASE, &self.key)).await {
                    // It changed hands, even if it is free again: what this process remembers is out of date.
                    Ok(Some(read)) if Self::holder(&read).as_ref() != Some(&self.identity) => {
                        self.fence.hold_until(Instant::now());
                        return Self::holder(&read).unwrap_or_else(|| "another replica".into());
                    }
                    Ok(read) => self.claim(read.as_ref()).await,
                    Err(failure) => Err(failure),
                };
            }
            report(result.as_ref().err());
            match result {
                Ok(renewed) => {
                    lease = renewed;
                    pause = RENEW_EVERY;
                }
                Err(_) => pause = POLL_EVERY,
            }
        }
    }

    /// Lets the standby take over at once.
    pub async fn give_up(&self) {
        self.fence.hold_until(Instant::now());
        if let Err(failure) = self.call(self.clear_holder()).await {
            tracing::warn!(error = %failure, "the Lease is left to expire");
        }
    }

    async fn clear_holder(&self) -> Fallible {
        let read = self.api.get(kinds::LEASE, &self.key).await?;
        if let Some(lease) = read
            && Self::holder(&lease).as_ref() == Some(&self.identity)
        {
            self.swap(Some(&lease), json!({"holderIdentity": ""}))
                .await?;
        }
        Ok(())
    }
}
