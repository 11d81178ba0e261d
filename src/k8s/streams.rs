//! Connections for watches. Over HTTP/1 each would need its own, and a dead one would look like a quiet one.

use std::sync::Arc;
use std::time::Duration;

use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::ConfigExt;
use kube::{Client, Config};
use parking_lot::Mutex;
use tower::{BoxError, ServiceBuilder};

/// An API server allows 100 streams on a connection, and further ones would wait for ever.
const WATCHES_PER_CONNECTION: usize = 80;
const PING_EVERY: Duration = Duration::from_secs(15);
const PING_TIMEOUT: Duration = Duration::from_secs(10);

/// Shares connections among one cluster's watches, and opens another when they are full.
pub struct Streams {
    config: Config,
    connections: Mutex<Vec<Arc<Client>>>,
}

impl Streams {
    pub fn new(config: Config) -> Self {
        Self {
            config,
            connections: Mutex::default(),
        }
    }

    /// The place on the connection is taken for as long as the result is held.
    pub fn place(&self) -> kube::Result<Arc<Client>> {
        let mut connections = self.connections.lock();
        if let Some(roomy) = connections
            .iter()
            .find(|client| Arc::strong_count(client) <= WATCHES_PER_CONNECTION)
        {
            return Ok(roomy.clone());
        }
        let client = Arc::new(self.connect()?);
        connections.push(client.clone());
        Ok(client)
    }

    fn connect(&self) -> kube::Result<Client> {
        let config = &self.config;
        if config.proxy_url.is_some() || config.tls_server_name.is_some() {
            return config.clone().try_into();
        }
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(config.connect_timeout);
        let tls = HttpsConnectorBuilder::new()
            .with_tls_config(config.rustls_client_config()?)
            .https_or_http()
            .enable_all_versions();
        let http = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
            .timer(TokioTimer::new())
            .http2_keep_alive_interval(PING_EVERY)
            .http2_keep_alive_timeout(PING_TIMEOUT)
            .build(tls.wrap_connector(tcp));
        let layers = ServiceBuilder::new()
            .layer(config.base_uri_layer())
            .option_layer(config.auth_layer()?)
            .layer(config.extra_headers_layer()?);
        Ok(Client::new(
            layers.map_err(BoxError::from).service(http),
            &config.default_namespace,
        ))
    }
}
