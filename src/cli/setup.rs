//! `poolwarden setup`. Only the queue's URL goes to standard output, so that a script can capture it.

use super::flags::SetupArgs;
use super::output;
use crate::aws::queue_setup::{Change, QueueSetup, Writes};
use crate::aws::sdk;

pub async fn setup(args: SetupArgs) -> anyhow::Result<()> {
    let config = sdk::load_config(args.region, None).await?;
    let writes = if args.dry_run {
        Writes::Skip
    } else {
        Writes::Send
    };
    let tell =
        |what: &str, change: Change| output::remark(format!("{what}: {}", wording(change, writes)));
    if let Some(url) = QueueSetup::new(&config, None)?
        .set_up(&args.name, writes, &tell)
        .await?
    {
        output::say(url)?;
    }
    Ok(())
}

fn wording(change: Change, writes: Writes) -> &'static str {
    match (change, writes) {
        (Change::Keep, _) => "as it should be",
        (Change::Create, Writes::Send) => "created",
        (Change::Create, Writes::Skip) => "would create",
        (Change::Update, Writes::Send) => "updated",
        (Change::Update, Writes::Skip) => "would update",
    }
}
