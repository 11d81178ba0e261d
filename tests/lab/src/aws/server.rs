//! The HTTP front: it runs the world's clock, reads and logs each call, and sends the reply.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::response::{IntoResponse, Response};
use http::{HeaderMap, Method, StatusCode, Uri};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::task::JoinSet;

use super::faults::Effect;
use super::wire::{Refusal, Reply, number, parse_query, refuse, xml};
use super::world::mail_date;
use super::world::{ACCOUNT, Call, Place, World, wall_clock};

const TICK: Duration = Duration::from_millis(20);

struct Shared {
    world: Mutex<World>,
    /// How far the simulator's clock has been put ahead.
    skew: Mutex<i64>,
    arrivals: Notify,
    url: String,
}

#[derive(Clone)]
pub struct Simulator {
    shared: Arc<Shared>,
    _tasks: Arc<JoinSet<()>>,
}

impl Shared {
    fn world(&self) -> MutexGuard<'_, World> {
        let mut world = self.world.lock();
        world.now = wall_clock() + *self.skew.lock();
        world
    }

    fn settle(&self, world: &mut World) {
        world.tick();
        if world.queues.values().any(|queue| !queue.visible.is_empty()) {
            self.arrivals.notify_waiters();
        }
    }
}

impl Simulator {
    pub async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0")
            .await
            .expect("a loopback port");
        let url = format!("http://{}", listener.local_addr().expect("a bound port"));
        let shared = Arc::new(Shared {
            world: Mutex::new(World {
                url: url.clone(),
                ..World::default()
            }),
            skew: Mutex::default(),
            arrivals: Notify::new(),
            url,
        });
        let router = axum::Router::new()
            .fallback(handle)
            .layer(DefaultBodyLimit::max(4 << 20))
            .with_state(shared.clone());
        let listener =
            axum::serve::ListenerExt::tap_io(listener, |stream| drop(stream.set_nodelay(true)));
        let (mut tasks, ticking) = (JoinSet::new(), shared.clone());
        tasks.spawn(async move { drop(axum::serve(listener, router).await) });
        tasks.spawn(async move {
            loop {
                let size = {
                    let mut world = ticking.world();
                    ticking.settle(&mut world);
                    world.instances.len() as u32
                };
                tokio::time::sleep(TICK * (1 + size / 1000)).await;
            }
        });
        Self {
            shared,
            _tasks: Arc::new(tasks),
        }
    }

    pub fn url(&self) -> &str {
        &self.shared.url
    }

    pub fn read<T>(&self, look: impl FnOnce(&mut World) -> T) -> T {
        look(&mut self.shared.world())
    }

    /// Changes the world, and lets what follows from that happen at once.
    pub fn change<T>(&self, change: impl FnOnce(&mut World) -> T) -> T {
        let mut world = self.shared.world();
        let result = change(&mut world);
        self.shared.settle(&mut world);
        result
    }

    pub fn advance(&self, time: Duration) {
        *self.shared.skew.lock() += time.as_millis() as i64;
        self.change(|_| ());
    }

    /// Puts AWS's clock behind the agent's.
    pub fn set_back(&self, time: Duration) {
        *self.shared.skew.lock() -= time.as_millis() as i64;
    }

    pub fn queue_url(&self, name: &str) -> String {
        let known = self.read(|world| world.queue_url(name));
        known.unwrap_or_else(|| format!("{}/{ACCOUNT}/{name}", self.url()))
    }
}

fn read_call(
    world: &World,
    method: &Method,
    uri: &Uri,
    headers: &HeaderMap,
    body: &[u8],
) -> Option<Call> {
    let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
    let scope: Vec<&str> = header("authorization")?
        .split_once("Credential=")?
        .1
        .split('/')
        .collect();
    let [key, _, region, service, ..] = scope[..] else {
        return None;
    };
    let (action, params) = match header("x-amz-target") {
        Some(target) => (
            target.rsplit('.').next()?.to_owned(),
            serde_json::from_slice(body).ok()?,
        ),
        None if service == "eks" => super::eks::route(uri),
        None if service == "s3" => super::s3::route(method, uri, headers, body),
        None => {
            let params = parse_query(body);
            (params["Action"].as_str()?.to_owned(), params)
        }
    };
    let place = Place::new(
        world
            .principals
            .get(key)
            .map_or(ACCOUNT, |principal| &principal.account),
        region,
    );
    Some(Call {
        at: world.now,
        key: key.into(),
        place,
        service: service.into(),
        action,
        params,
        error: None,
    })
}

async fn handle(
    State(shared): State<Arc<Shared>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let one_way = shared.world().round_trip / 2;
    travel(one_way).await;
    let Some(mut call) = read_call(&shared.world(), &method, &uri, &headers, &body) else {
        return (StatusCode::FORBIDDEN, "Missing Authentication Token").into_response();
    };
    let throttled = match call.service.as_str() {
        "ec2" => Refusal {
            status: 503,
            ..refuse("RequestLimitExceeded", "Request limit exceeded.")
        },
        "sqs" => refuse("RequestThrottled", "Rate exceeded"),
        _ => refuse("Throttling", "Rate exceeded"),
    };
    let effect = shared.world().fault(&call);
    let admitted = match effect {
        Some(Effect::Hang) => std::future::pending().await,
        Some(Effect::Delay(delay)) => {
            tokio::time::sleep(delay).await;
            shared.world().authorize(&call)
        }
        Some(Effect::Throttle) => Err(throttled),
        Some(Effect::InternalError) => Err(Refusal {
            status: 500,
            ..refuse("InternalFailure", "An internal error occurred")
        }),
        Some(Effect::Refuse(refusal)) => Err(refusal),
        None => shared.world().authorize(&call),
    };
    let wait = Duration::from_secs(
        number(&call.params["WaitTimeSeconds"])
            .unwrap_or(0)
            .clamp(0, 20) as u64,
    );
    let until = tokio::time::Instant::now() + wait;
    let reply = loop {
        let arrival = shared.arrivals.notified();
        {
            let mut world = shared.world();
            let reply = admitted.clone().and_then(|()| world.answer(&call));
            let empty = call.action == "ReceiveMessage"
                && reply
                    .as_ref()
                    .is_ok_and(|reply| reply["Messages"].is_null());
            if !empty || tokio::time::Instant::now() >= until {
                (call.at, call.error) = (
                    world.now,
                    reply.as_ref().err().map(|refusal| refusal.code.clone()),
                );
                world.calls.push(call.clone());
                if call.is_write() && !call.action.starts_with("DeleteMessage") {
                    shared.settle(&mut world);
                }
                break reply;
            }
        }
        let _ = tokio::time::timeout_at(until, arrival).await;
    };
    travel(one_way).await;
    let mut response = respond(&call, reply);
    response
        .headers_mut()
        .insert("date", mail_date(call.at).parse().expect("a header"));
    response
}

/// Even a sleep of no length can last until the timer's next tick.
async fn travel(time: Duration) {
    if !time.is_zero() {
        tokio::time::sleep(time).await;
    }
}

fn respond(call: &Call, reply: Reply) -> Response {
    let status = StatusCode::from_u16(reply.as_ref().err().map_or(200, |refusal| refusal.status))
        .unwrap_or_default();
    if call.service == "s3" {
        return super::s3::respond(status, reply);
    }
    if matches!(call.service.as_str(), "sqs" | "ssm" | "eks" | "events") {
        let code = reply.as_ref().err().map(|refusal| refusal.code.clone());
        let body = reply
            .unwrap_or_else(|refusal| json!({"__type": refusal.code, "message": refusal.message}));
        let mut response = (
            status,
            [("content-type", "application/x-amz-json-1.0")],
            body.to_string(),
        )
            .into_response();
        if let Some(code) = code
            && let Ok(value) = code.parse::<http::HeaderValue>()
        {
            response.headers_mut().insert("x-amzn-errortype", value);
        }
        return response;
    }
    let (is_ec2, action) = (call.service == "ec2", &call.action);
    let document: Value = match reply {
        Ok(result) if is_ec2 => json!({format!("{action}Response"): result}),
        Ok(result) => json!({format!("{action}Response"): {format!("{action}Result"): result}}),
        Err(refusal) if is_ec2 => {
            json!({"Response": {"Errors": {"Error": {"Code": refusal.code, "Message": refusal.message}}}})
        }
        Err(refusal) => {
            json!({"ErrorResponse": {"Error": {"Type": "Sender", "Code": refusal.code, "Message": refusal.message}}})
        }
    };
    let mut body = String::new();
    xml(&document, if is_ec2 { "item" } else { "member" }, &mut body);
    (status, [("content-type", "text/xml")], body).into_response()
}
