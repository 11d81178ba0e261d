use std::sync::Arc;
use std::time::Duration;

use crate::runtime::WorkQueue;
use crate::telemetry::server::{self, Probes};
use futures::FutureExt;

struct Loops(Arc<WorkQueue<String>>);

impl Probes for Loops {
    fn not_ready(&self) -> Vec<String> {
        Vec::new()
    }

    fn wedged(&self) -> Vec<String> {
        self.0.wedged().into_iter().collect()
    }

    fn measure(&self) {}
}

#[tokio::test]
async fn both_liveness_probes_fail_once_a_pass_never_ends() {
    let queue = WorkQueue::new("retire", None, Duration::from_secs(1));
    queue.start(|_| std::future::pending().boxed());
    queue.wake(&"stuck".to_owned());
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(
        axum::serve(
            listener,
            server::router(Arc::new(Loops(queue)), Some("/nth".into())),
        )
        .into_future(),
    );
    let get = async |path: &str| {
        lab::http_get(&format!("http://{address}{path}"))
            .await
            .unwrap()
    };
    assert_eq!((get("/healthz").await.0, get("/nth").await.0), (200, 200));

    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(601)).await;
    tokio::time::resume();
    for (status, body) in [get("/healthz").await, get("/nth").await] {
        assert!(
            status == 503 && body.contains("retire: a pass has run for"),
            "{body}"
        );
    }
}
