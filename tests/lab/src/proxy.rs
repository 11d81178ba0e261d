//! A loopback TCP relay that can be cut, to put an outage between the agent and an API server.

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Link {
    Up,
    /// Connections are closed.
    Down,
    /// Connections stay open and carry nothing.
    Hung,
    /// The same for those that are open, for ever. New ones work.
    Dropped,
}

pub struct Proxy {
    pub port: u16,
    link: watch::Sender<Link>,
    _task: JoinSet<()>,
}

impl Proxy {
    pub async fn to(port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0")
            .await
            .expect("a loopback port");
        let (own_port, (link, state)) = (
            listener.local_addr().expect("a bound port").port(),
            watch::channel(Link::Up),
        );
        let mut task = JoinSet::new();
        task.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(client, port, state.clone()));
            }
        });
        Self {
            port: own_port,
            link,
            _task: task,
        }
    }

    pub fn set(&self, link: Link) {
        self.link.send_replace(link);
    }
}

async fn relay(
    mut client: TcpStream,
    port: u16,
    mut state: watch::Receiver<Link>,
) -> std::io::Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let is_new = *state.borrow() == Link::Dropped;
    let mut copy = std::pin::pin!(tokio::io::copy_bidirectional(&mut client, &mut server));
    loop {
        let link = *state.borrow_and_update();
        tokio::select! {
            biased;
            () = std::future::ready(()), if link == Link::Down => return Ok(()),
            changed = state.changed() => changed.map_err(std::io::Error::other)?,
            done = &mut copy, if link == Link::Up || (link == Link::Dropped && is_new) => return done.map(drop),
        }
    }
}
