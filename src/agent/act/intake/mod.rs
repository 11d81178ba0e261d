//! Reads one queue. Each message is handled on its own, so none can hold up another.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::Instant;

use super::route::Routing;
use crate::agent::Agent;
use crate::aws::{Message, Queue};
use crate::model::facts::message;
use crate::model::facts::notice::Event;
use crate::model::text::brief;
use crate::model::time::Time;
use crate::runtime::{Task, backoff};
use crate::telemetry::metrics;

const POLLERS: usize = 4;
/// Bounds memory when a flood has to wait for a read.
const MOST_IN_HAND: usize = 20_000;
const MOST_RECEIVES: u32 = 5;
const BATCH: usize = 10;
/// How long a batch of deletes waits to fill up.
const LINGER: Duration = Duration::from_millis(500);
/// The pace of receives in a burst while they bring nothing but shutdowns, each of which would cost one of its own.
const GATHER: Duration = Duration::from_millis(300);
const DEAD_LETTER_RECHECK: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq)]
enum Disposal {
    Delete,
    Release,
}

pub struct Intake {
    agent: Weak<Agent>,
    queue: Arc<dyn Queue>,
    in_hand: Arc<Semaphore>,
    deletes: mpsc::UnboundedSender<String>,
    releases: mpsc::UnboundedSender<String>,
    dead_letters: tokio::sync::Mutex<Option<(Instant, bool)>>,
    last_warning: Mutex<Option<Instant>>,
    last_poll: Mutex<Instant>,
    gathering: tokio::sync::Mutex<()>,
    pollers: Mutex<Vec<Task>>,
}

impl Intake {
    pub fn start(agent: Weak<Agent>, queue: Arc<dyn Queue>, now: Time) -> Arc<Self> {
        let [deletes, releases] = [Disposal::Delete, Disposal::Release].map(|disposal| {
            let (sender, receipts) = mpsc::unbounded_channel();
            tokio::spawn(dispose(queue.clone(), disposal, receipts));
            sender
        });
        let intake = Arc::new(Self {
            agent,
            queue,
            in_hand: Arc::new(Semaphore::new(MOST_IN_HAND)),
            deletes,
            releases,
            dead_letters: Default::default(),
            last_warning: Mutex::default(),
            last_poll: Mutex::new(Instant::now()),
            gathering: Default::default(),
            pollers: Mutex::default(),
        });
        intake.stamp(now);
        *intake.pollers.lock() = (0..POLLERS)
            .map(|_| Task::spawn(intake.clone().poll()))
            .collect();
        intake
    }

    pub async fn stop(&self) {
        self.pollers.lock().clear();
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

    fn stamp(&self, now: Time) {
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
            .set(now.0 / 1000);
    }

    async fn poll(self: Arc<Self>) {
        let part = format!("queue {}", self.queue.address().url);
        let mut delays = None;
        loop {
            // What a lapsed leader receives would be hidden from its successor.
            while self
                .agent
                .upgrade()
                .is_some_and(|agent| agent.management.api.fence.has_lapsed())
            {
                *self.last_poll.lock() = Instant::now();
                tokio::time::sleep(LINGER).await;
            }
            let received = self.queue.receive().await;
            *self.last_poll.lock() = Instant::now();
            let Some(agent) = self.agent.upgrade() else {
                return;
            };
            let problem = received.as_ref().err().map(ToString::to_string);
            if agent.readiness.set(&part, problem.clone()) && problem.is_some() {
                tracing::warn!(
                    queue = self.name(),
                    error = problem,
                    "cannot read the queue; retrying"
                );
                agent
                    .config
                    .listeners
                    .iter()
                    .for_each(|listener| listener.queue_trouble("cannot read the queue"));
            }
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
            delays = None;
            self.stamp(agent.now());
            let is_trickle = (1..BATCH).contains(&messages.len())
                && messages
                    .iter()
                    .all(|message| message.body.contains("\"shutting-down\""));
            let gather = is_trickle && agent.damper.is_on();
            for message in messages {
                let Ok(permit) = self.in_hand.clone().acquire_owned().await else {
                    return;
                };
                let (intake, agent) = (self.clone(), agent.clone());
                tokio::spawn(async move {
                    intake.handle(&agent, message).await;
                    drop(permit);
                });
            }
            if gather {
                let _one_at_a_time = self.gathering.lock().await;
                tokio::time::sleep(GATHER).await;
            }
        }
    }

    async fn handle(&self, agent: &Agent, mut message: Message) {
        if let Some(sent) = message.sent {
            metrics()
                .message_age
                .with_label_values::<&str>(&[])
                .observe((agent.now() - sent).to_std().as_secs_f64());
        }
        let not_ours = if agent.config.shared_queue {
            Disposal::Release
        } else {
            Disposal::Delete
        };
        let worn_out = message.receives >= MOST_RECEIVES;
        let parsed = message::parse(&std::mem::take(&mut message.body));
        let (kind, outcome, disposal) = match parsed {
            Ok(notice) => {
                let (outcome, disposal) = match Box::pin(agent.route(&notice)).await {
                    Routing::Handled => ("handled", Some(Disposal::Delete)),
                    Routing::Foreign => ("foreign", Some(not_ours)),
                    // Maintenance is announced weeks ahead. Any other notice is out of date by then.
                    Routing::Undecided
                        if worn_out && !matches!(notice.event, Event::ScheduledChange { .. }) =>
                    {
                        ("foreign", Some(not_ours))
                    }
                    Routing::Undecided | Routing::Unsaved => ("deferred", None),
                };
                (notice.event.label(), outcome, disposal)
            }
            Err(cause) => {
                self.warn_unreadable(&message, &cause);
                agent
                    .config
                    .listeners
                    .iter()
                    .for_each(|listener| listener.queue_trouble(&cause));
                match worn_out
                    && not_ours == Disposal::Delete
                    && !self.has_dead_letter_queue().await
                {
                    true => ("unreadable", "discarded", Some(Disposal::Delete)),
                    false => ("unreadable", "deferred", None),
                }
            }
        };
        metrics().messages.with_label_values(&[kind, outcome]).inc();
        if let Some(disposal) = disposal {
            let _ = if disposal == Disposal::Delete {
                &self.deletes
            } else {
                &self.releases
            }
            .send(message.receipt);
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

async fn dispose(
    queue: Arc<dyn Queue>,
    disposal: Disposal,
    mut receipts: mpsc::UnboundedReceiver<String>,
) {
    let in_flight = Arc::new(Semaphore::new(POLLERS * 2));
    while let Some(first) = receipts.recv().await {
        let mut batch = vec![first];
        let until = Instant::now() + LINGER;
        while batch.len() < BATCH {
            let Ok(Some(receipt)) = tokio::time::timeout_at(until, receipts.recv()).await else {
                break;
            };
            batch.push(receipt);
        }
        let (queue, permit) = (queue.clone(), in_flight.clone().acquire_owned().await);
        tokio::spawn(async move {
            // What still fails comes back as a duplicate, which is normal.
            for delay in backoff(Duration::from_secs(1)).take(3) {
                let sent = if disposal == Disposal::Delete {
                    queue.delete(&batch).await
                } else {
                    queue.release(&batch).await
                };
                batch = sent.unwrap_or_else(|failure| {
                    metrics().errors.with_label_values(&["intake", failure.class.label()]).inc();
                    if !failure.is_iam_denial() {
                        tracing::warn!(queue = queue.address().name, error = %failure, "messages stay on the queue");
                    }
                    Vec::new()
                });
                if batch.is_empty() {
                    break;
                }
                tokio::time::sleep(delay).await;
            }
            drop(permit);
        });
    }
}
