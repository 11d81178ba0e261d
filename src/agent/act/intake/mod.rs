//! Reads one queue. Each message is handled on its own, so none can hold up another.

pub mod dispose;
pub mod foreign;
pub mod hook;
pub mod owners;
mod pollers;
pub mod route;

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::time::Instant;

use crate::agent::act::intake::dispose::{LINGER, LONG_LINGER, Receipt};
use crate::agent::act::intake::pollers::{AT_REST, Pollers, Shift};
use crate::agent::state::State;
use crate::agent::views::burst::haste_of_notice;
use crate::aws::{Message, Queue};
use crate::model::facts::message;
use crate::model::failure::Failure;
use crate::model::text::brief;
use crate::plan::burst::Haste;
use crate::plan::message::disposal;
use crate::plan::message::disposal::{Disposal, Routing, Verdict};
use crate::plan::message::pace::{Arrival, Pace, Pacer};
use crate::runtime::{Task, backoff};
use crate::telemetry::health::Readiness;
use crate::telemetry::metrics;

/// Bounds memory when a flood has to wait for a read.
const MOST_IN_HAND: usize = 20_000;

/// How long receives may fail in ways that pass, before the pools' conditions say so.
const OUTAGE_PATIENCE: Duration = Duration::from_secs(60);
const LAPSE_CHECK: Duration = Duration::from_millis(500);
const DEAD_LETTER_RECHECK: Duration = Duration::from_secs(60);

/// The pollers of one queue, and the messages that they have in hand.
pub struct Intake {
    state: Arc<State>,
    readiness: Arc<Readiness>,
    queue: Arc<dyn Queue>,
    in_hand: Arc<Semaphore>,
    deletes: mpsc::UnboundedSender<Receipt>,
    releases: mpsc::UnboundedSender<Receipt>,
    dead_letters: tokio::sync::Mutex<Option<(Instant, bool)>>,
    last_warning: Mutex<Option<Instant>>,
    last_poll: Mutex<Instant>,
    /// When the receive began whose result the status shows.
    reported_poll: Mutex<Instant>,
    pacer: Mutex<Pacer>,
    pausing: tokio::sync::Mutex<()>,
    pollers: Pollers,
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
            pacer: Mutex::default(),
            pausing: Default::default(),
            pollers: Pollers::default(),
        });
        intake.stamp();
        for _ in 0..AT_REST {
            intake.add_poller(Shift::Always);
        }
        intake
    }

    fn add_poller(self: &Arc<Self>, shift: Shift) {
        self.pollers.add(|| Task::spawn(self.clone().poll(shift)));
    }

    pub fn stop_polling(&self) {
        self.pollers.stop();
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

    async fn poll(self: Arc<Self>, shift: Shift) {
        let (mut delays, mut last_read) = (None, Instant::now());
        loop {
            // What a lapsed leader receives would be hidden from its successor.
            while self.state.management.api.fence.has_lapsed() {
                *self.last_poll.lock() = Instant::now();
                tokio::time::sleep(LAPSE_CHECK).await;
            }
            let began = Instant::now();
            let received = self.queue.receive().await;
            *self.last_poll.lock() = Instant::now();
            self.report(received.as_ref().err(), began, last_read);
            let Ok(messages) = received else {
                if shift == Shift::WhileBehind {
                    return;
                }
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
            let batch = self.take_in(messages).await;
            let pace = self.pacer.lock().after(&batch);
            match pace {
                Pace::FarBehind => self.add_poller(Shift::WhileBehind),
                Pace::Behind => {}
                _ if shift == Shift::WhileBehind => return,
                Pace::Even => {}
                Pace::Pause(pause) => {
                    let _one_at_a_time = self.pausing.lock().await;
                    tokio::time::sleep(pause.to_std()).await;
                }
            }
        }
    }

    /// Starts handling each message, and waits only until it is parsed.
    async fn take_in(self: &Arc<Self>, messages: Vec<Message>) -> Vec<Arrival> {
        let mut arrivals = Vec::new();
        for message in messages {
            let permit = self.in_hand.clone().acquire_owned().await;
            let (intake, (sender, arrival)) = (self.clone(), oneshot::channel());
            tokio::spawn(async move {
                intake.handle(message, sender).await;
                drop(permit);
            });
            arrivals.push(arrival);
        }
        join_all(arrivals).await.into_iter().flatten().collect()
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

    async fn handle(&self, mut message: Message, arrival: oneshot::Sender<Arrival>) {
        let queue_use = self.state.config.queue_use;
        let sent = message.sent.map(|sent| sent - message.aws_lead);
        let age = sent.map(|sent| self.state.clock.now() - sent);
        if let Some(age) = age {
            let ages = metrics().message_age.with_label_values::<&str>(&[]);
            ages.observe(age.to_std().as_secs_f64());
        }
        // Taken, so that a flood of messages that wait for a read holds no bodies.
        let parsed = message::parse(&std::mem::take(&mut message.body));
        // One that has come back may do so because its visibility timeout is short.
        let is_first = message.receives == 1;
        let haste = match &parsed {
            Ok(notice) if is_first => haste_of_notice(&self.state, notice),
            _ => Haste::Now,
        };
        let waited = age.filter(|_| is_first);
        let _ = arrival.send(Arrival { waited, haste });
        let (kind, verdict) = match parsed {
            Ok(notice) => {
                let notice = notice.on_our_clock(message.aws_lead);
                let routing = Box::pin(route::route(&self.state, &notice, haste)).await;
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
        let linger = match haste {
            Haste::Now => LINGER,
            Haste::Unhurried => LONG_LINGER,
        };
        let _ = batch.send(Receipt {
            handle: message.receipt,
            send_by: Instant::now() + linger,
        });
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
