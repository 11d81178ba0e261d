//! `poolwarden setup`. Only the queue's URL goes to standard output, so that a script can capture it.

use super::flags::SetupArgs;
use crate::aws::queue_setup::QueueSetup;
use crate::aws::sdk;

pub async fn setup(args: SetupArgs) -> anyhow::Result<()> {
    let config = sdk::load_config(args.region, None).await?;
    let tell = |what: &str, verb: &str| match verb {
        "keep" => eprintln!("{what}: as it should be"),
        _ if args.dry_run => eprintln!("{what}: would {verb}"),
        _ => eprintln!("{what}: {verb}d"),
    };
    if let Some(url) = QueueSetup::new(&config, None)?
        .set_up(&args.name, args.dry_run, &tell)
        .await?
    {
        println!("{url}");
    }
    Ok(())
}
