//! A webhook's receiving end.

use std::sync::Arc;

use http::{HeaderMap, StatusCode, Uri};
use parking_lot::Mutex;
use tokio::task::JoinSet;

use crate::until;

#[derive(Clone, Debug)]
pub struct Delivery {
    pub uri: String,
    pub headers: HeaderMap,
    pub body: String,
}

pub struct Receiver {
    pub url: String,
    /// While it is not 200, requests are answered with it and not kept.
    pub status: Arc<Mutex<u16>>,
    deliveries: Arc<Mutex<Vec<Delivery>>>,
    _task: JoinSet<()>,
}

impl Receiver {
    pub async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0")
            .await
            .expect("a loopback port");
        let url = format!("http://{}", listener.local_addr().expect("a bound port"));
        let (status, deliveries, mut task) = (
            Arc::new(Mutex::new(200)),
            Arc::<Mutex<Vec<Delivery>>>::default(),
            JoinSet::new(),
        );
        let (answer, kept) = (status.clone(), deliveries.clone());
        let router = axum::Router::new().fallback(move |uri: Uri, headers, body| {
            let status = *answer.lock();
            if status == 200 {
                kept.lock().push(Delivery {
                    uri: uri.to_string(),
                    headers,
                    body,
                });
            }
            std::future::ready(StatusCode::from_u16(status).expect("a status"))
        });
        task.spawn(async move { drop(axum::serve(listener, router).await) });
        Self {
            url,
            status,
            deliveries,
            _task: task,
        }
    }

    /// All deliveries, once there are at least this many.
    pub async fn received(&self, count: usize) -> Vec<Delivery> {
        until(&format!("{count} webhooks have arrived"), async || {
            self.deliveries.lock().len() >= count
        })
        .await;
        self.deliveries.lock().clone()
    }
}
