//! An HTTP proxy that wants a password, and tunnels to loopback only.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

pub const PASSWORD: &str = "hunter2";

pub struct HttpProxy {
    /// With the user and the password.
    pub url: String,
    tunnels: Arc<AtomicUsize>,
    _task: JoinSet<()>,
}

impl HttpProxy {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0")
            .await
            .expect("a loopback port");
        let url = format!(
            "http://lab:{PASSWORD}@{}",
            listener.local_addr().expect("a bound port")
        );
        let (tunnels, mut task) = (Arc::<AtomicUsize>::default(), JoinSet::new());
        let counted = tunnels.clone();
        task.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(tunnel(BufReader::new(client), counted.clone()));
            }
        });
        Self {
            url,
            tunnels,
            _task: task,
        }
    }

    pub fn tunnels(&self) -> usize {
        self.tunnels.load(Ordering::SeqCst)
    }
}

async fn tunnel(
    mut client: BufReader<TcpStream>,
    tunnels: Arc<AtomicUsize>,
) -> std::io::Result<()> {
    let mut head = String::new();
    while client.read_line(&mut head).await? > 2 {}
    let port = head
        .strip_prefix("CONNECT 127.0.0.1:")
        .and_then(|rest| rest.split(' ').next()?.parse::<u16>().ok());
    let (Some(port), true) = (
        port,
        head.contains(&STANDARD.encode(format!("lab:{PASSWORD}"))),
    ) else {
        return client
            .write_all(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n")
            .await;
    };
    let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    tunnels.fetch_add(1, Ordering::SeqCst);
    tokio::io::copy_bidirectional(&mut client, &mut server)
        .await
        .map(drop)
}
