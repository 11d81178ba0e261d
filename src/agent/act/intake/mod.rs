//! Reads one queue. Each message is handled on its own, so none can hold up another.

pub mod dispose;
pub mod foreign;
pub mod hook;
pub mod owners;
pub mod route;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::Instant;

use crate::agent::act::intake::dispose::{BATCH, LINGER};
use crate::agent::state::State;
use crate::aws::{Message, Queue};
use crate::model::facts::message;
use crate::model::failure::Failure;
use crate::model::text::brief;
use crate::plan::message::disposal;
use crate::plan::message::disposal::{Disposal, Routing, Verdict};
use crate::runtime::{Task, backoff};
use crate::telemetry::health::Readiness;
use crate::telemetry::metrics;

const POLLERS: usize = 4;
/// Bounds memory when a flood has to wait for a read.
const MOST_IN_HAND: usize = 20_000;

/// The pace of receives in a burst while they bring nothing but shutdowns, each of which would cost one of its own.
const GATHER: Duration = Duration::from_millis(300);
/// How long receives may fail in ways that pass, before the pools' conditions say so.
const OUTAGE_PATIENCE: Duration = Duration::from_secs(60);
const DEAD_LETTER_RECHECK: Duration = Duration::from_secs(60);

/// The pollers of one queue, and the messages that they have in hand.
pub struct Intake {
    state: Arc<State>,
    readiness: Arc<Readiness>,
    queue: Arc<dyn Queue>,
    in_hand: Arc<Semaphore>,
    deletes: mpsc::UnboundedSender<String>,
    releases: mpsc::UnboundedSender<String>,
    dead_letters: tokio::sync::Mutex<Option<(Instant, bool)>>,
    last_warning: Mutex<Option<Instant>>,
    last_poll: Mutex<Instant>,
    /// When the receive began whose result the status shows.
    reported_poll: Mutex<Instant>,
    gathering: tokio::sync::Mutex<()>,
    /// Each holds the intake, so only `stop_polling` ends them.
    pollers: Mutex<Vec<Task>>,
}

impl Intake {
    pub fn start(state: Arc<State>, readiness: Arc<Readiness>, queue: Arc<dyn Queue>) -> Arc<Self> {
        let [deletes, releases] = [Disposal::Delete, Disposal::Release].map(|disposal| {
            let (sender, receipts) = mpsc::unbounded_channel();
            tokio::spawn(dispose::dispose(queue.clone(), disposal, receipts));
            sender
        });
        let intake = Arc::new(Self {
            state,
            readiness,
            queue,
            in_hand: Arc::new(Semaphore::new(MOST_IN_HAND)),
            deletes,
            releases,
            dead_letters: Default::default(),
            last_warning: Mutex::default(),
            last_poll: Mutex::new(Instant::now()),
            reported_poll: Mutex::new(Instant::now()),
            gathering: Default::default(),
            pollers: Mutex::default(),
        });
        intake.stamp();
        *intake.pollers.lock() = (0..POLLERS)
            .map(|_| Task::spawn(intake.clone().poll()))
            .collect();
        intake
    }

    pub fn stop_polling(&self) {
        self.pollers.lock().clear();
    }

    /// Also waits for the messages in hand.
    pub async fn stop(&self) {
        self.stop_polling();
        let _ = self.in_hand.acquire_many(MOST_IN_HAND as u32).await;
        tokio::time::sleep(LINGER + Duration::from_millis(100)).await;
    }

    pub fn name(&self) -> &str {
        &self.queue.address().name
    }

    /// A poll that fails is a sign of life too.
    pub fn silent_for(&self) -> Duration {
        self.last_poll.lock().elapsed()
    }

    fn stamp(&self) {
        let address = self.queue.address();
        let label = format!(
            "{}/{}/{}",
            address.region.as_deref().unwrap_or("default"),
            address.account,
            address.name
        );
        metrics()
            .queue_last_read
            .with_label_values(&[label])
            .set(self.state.clock.now().0 / 1000);
    }

    async fn poll(self: Arc<Self>) {
        let (mut delays, mut last_read) = (None, Instant::now());
        loop {
            // What a lapsed leader receives would be hidden from its successor.
            while self.state.management.api.fence.has_lapsed() {
                *self.last_poll.lock() = Instant::now();
                tokio::time::sleep(LINGER).await;
            }
            let began = Instant::now();
            let received = self.queue.receive().await;
            *self.last_poll.lock() = Instant::now();
            self.report(received.as_ref().err(), began, last_read);
            let Ok(messages) = received else {
                tokio::time::sleep(
                    delays
                        .get_or_insert_with(|| backoff(Duration::from_secs(5)))
                        .next()
                        .unwrap_or_default(),
                )
                .await;
                continue;
            };
            (delays, last_read) = (None, Instant::now());
            self.stamp();
            let is_trickle = (1..BATCH).contains(&messages.len())
                && messages
                    .iter()
                    .all(|message| message.body.contains("\"shutting-down\""));
            let gather = is_trickle && self.state.damper.is_on();
            for message in messages {
                let Ok(permit) = self.in_hand.clone().acquire_owned().await else {
                    return;
                };
                let intake = self.clone();
                tokio::spawn(async move {
                    intake.handle(message).await;
                    drop(permit);
                });
            }
            if gather {
                let _one_at_a_time = self.gathering.lock().await;
                tokio::time::sleep(GATHER).await;
            }
        }
    }

    /// The receive that began last decides. A long poll that SQS let in earlier says nothing of our rights now.
    fn report(&self, failure: Option<&Failure>, began: Instant, last_read: Instant) {
        let mut reported = self.reported_poll.lock();
        if began < *reported {
            return;
        }

        let url = &self.queue.address().url;
        let problem = failure.map(ToString::to_string);
        if self.readiness.set(&format!("queue {url}"), problem.clone()) && problem.is_some() {
            tracing::warn!(
                queue = self.name(),
                error = problem,
                "cannot read the queue; retrying"
            );
            self.tell_listeners("cannot read the queue");
        }
        let is_passing =
            failure.is_some_and(Failure::is_transient) && last_read.elapsed() < OUTAGE_PATIENCE;
        // One that may pass must not hide a denial that is still on its way.
        if !is_passing {
            *reported = began;
            self.state.setbacks.set_queue(url, problem);
        }
    }

    async fn handle(&self, mut message: Message) {
        let queue_use = self.state.config.queue_use;
        if let Some(sent) = message.sent {
            metrics()
                .message_age
                .with_label_values::<&str>(&[])
                .observe(
                    (self.state.clock.now() - (sent - message.aws_lead))
                        .to_std()
                        .as_secs_f64(),
                );
        }
        // Taken, so that a flood of messages that wait for a read holds no bodies.
        let parsed = message::parse(&std::mem::take(&mut message.body));
        let (kind, verdict) = match parsed {
            Ok(notice) => {
                let notice = notice.on_our_clock(message.aws_lead);
                let routing = Box::pin(route::route(&self.state, &notice)).await;
                if routing == Routing::Foreign {
                    foreign::explain(&self.state, &notice);
                }
                (
                    notice.event.label(),
                    disposal::of_notice(&notice.event, routing, message.receives),
                )
            }
            Err(cause) => {
                self.warn_unreadable(&message, &cause);
                self.tell_listeners(&cause);
                let is_discarded = disposal::may_discard(message.receives, queue_use)
                    && !self.has_dead_letter_queue().await;
                (
                    "unreadable",
                    if is_discarded {
                        Verdict::Discarded
                    } else {
                        Verdict::Deferred
                    },
                )
            }
        };
        metrics()
            .messages
            .with_label_values(&[kind, verdict.label()])
            .inc();
        let batch = match verdict.disposal(queue_use) {
            Some(Disposal::Delete) => &self.deletes,
            Some(Disposal::Release) => &self.releases,
            None => return,
        };
        let _ = batch.send(message.receipt);
    }

    fn tell_listeners(&self, problem: &str) {
        for listener in &self.state.config.listeners {
            listener.queue_trouble(problem);
        }
    }

    /// Once a second at most: the metric counts them all.
    fn warn_unreadable(&self, message: &Message, cause: &str) {
        let mut last = self.last_warning.lock();
        if last.is_none_or(|last| last.elapsed() >= Duration::from_secs(1)) {
            *last = Some(Instant::now());
            tracing::warn!(queue = self.name(), id = %brief(&message.id), receives = message.receives, cause, "cannot read a message");
        }
    }

    /// If SQS will not say, there may be one.
    async fn has_dead_letter_queue(&self) -> bool {
        let mut known = self.dead_letters.lock().await;
        if known.is_none_or(|(at, _)| at.elapsed() > DEAD_LETTER_RECHECK) {
            *known = Some((
                Instant::now(),
                self.queue.has_dead_letter_queue().await.unwrap_or(true),
            ));
        }
        known.is_some_and(|(_, has)| has)
    }
}
