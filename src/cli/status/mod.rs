//! `poolwarden status`: what the PoolPolicies and Retirements say, and whether an agent stands behind it.

mod json;
mod overview;
mod story;
mod text;

use std::io::IsTerminal;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;

use self::overview::Sources;
use super::connect;
use super::flags::StatusArgs;
use super::output::{self, Reader};
use crate::k8s::kubeconfig::Choice;
use crate::k8s::presence::Lookout;
use crate::telemetry::logs::Format;

/// An agent that dies changes no object.
const LOOK_AGAIN: Duration = Duration::from_secs(5);

/// One report, and the same without its clocks.
struct Page {
    text: String,
    gist: String,
}

pub async fn status(cluster: &Choice, args: StatusArgs) -> anyhow::Result<()> {
    let connection = connect::kubernetes(cluster, &Default::default(), true).await?;
    let changed = Arc::new(Notify::new());
    if let Some(node) = &args.node {
        let stories = story::Stories::follow(&connection, node, &args, &changed).await?;
        return print(&args, &changed, async || {
            let text = stories.tell(args.output.format);
            Page {
                gist: text.clone(),
                text,
            }
        })
        .await;
    }
    let sources = Sources::follow(&connection, &args, &changed).await?;
    let mut lookout = Lookout::new(&connection.api);
    print(&args, &changed, async || {
        let mut overview = sources.overview(&mut lookout).await;
        let render = |overview: &_| match args.output.format {
            Format::Json => format!("{}\n", json::overview(overview)),
            Format::Text => text::overview(overview),
        };
        let text = render(&overview);
        overview.forget_clocks();
        Page {
            text,
            gist: render(&overview),
        }
    })
    .await
}

async fn print(
    args: &StatusArgs,
    changed: &Notify,
    mut page: impl AsyncFnMut() -> Page,
) -> anyhow::Result<()> {
    let mut shown = String::new();
    loop {
        let Page { text, gist } = page().await;
        let before = match args.output.format {
            Format::Text if args.watch && std::io::stdout().is_terminal() => "\x1b[H\x1b[2J",
            Format::Text if !shown.is_empty() => "\n---\n\n",
            _ => "",
        };
        if gist != shown {
            if output::print(format!("{before}{text}"))? == Reader::Gone {
                return Ok(());
            }
            shown = gist;
        }
        if !args.watch {
            return Ok(());
        }
        let _ = tokio::time::timeout(LOOK_AGAIN, changed.notified()).await;
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}
