//! The same work through poolwarden, aws-node-termination-handler and a bare client, in one run.

mod contender;
mod drains;
mod fleet;
mod plan;
mod profile;
mod report;
mod rollout;
mod scale;

use std::path::PathBuf;

use contender::Contender;
use fleet::Link;

#[derive(clap::Args)]
pub struct Options {
    /// Run only these parts
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "burst,slow-burst,long-burst,rollout,scale,plan"
    )]
    only: Vec<Part>,
    /// Only these contenders; NTH runs only with LAB_NTH
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "floor,cluster-api,standalone,nth"
    )]
    with: Vec<Contender>,
    /// How often each contender takes its turn at a burst
    #[arg(long, default_value_t = 3)]
    rounds: usize,
    /// How many lone events to time in a round
    #[arg(long, default_value_t = 10)]
    samples: usize,
    /// Over how many seconds the long burst's nodes finish
    #[arg(long, default_value_t = 60)]
    long_burst: u64,
    /// Sizes of the settled fleets, in pools of 100
    #[arg(long, value_delimiter = ',', default_value = "1000,10000")]
    fleets: Vec<usize>,
    /// Write a plot to this SVG file
    #[arg(long)]
    plot: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Part {
    Burst,
    SlowBurst,
    LongBurst,
    Rollout,
    Scale,
    Plan,
}

pub async fn run(mut options: Options) {
    if options.with.contains(&Contender::Nth) && lab::variable("LAB_NTH").is_none() {
        println!(
            "NTH is left out, because LAB_NTH names no aws-node-termination-handler binary.\n"
        );
        options
            .with
            .retain(|contender| *contender != Contender::Nth);
    }
    let wanted = |part| options.only.contains(&part);
    let modes = Vec::from_iter(options.with.iter().filter_map(|contender| contender.mode()));

    let mut results = Vec::from_iter(options.with.iter().map(|one| (*one, Default::default())));
    for (part, link) in [(Part::Burst, Link::Direct), (Part::SlowBurst, Link::Slow)] {
        for round in (1..=options.rounds).filter(|_| wanted(part)) {
            for (contender, figures) in &mut results {
                eprintln!("Round {round}, {link:?} link: {}", contender.name());
                drains::measure(*contender, link, options.samples, figures).await;
            }
        }
    }
    for (contender, figures) in &mut results {
        if wanted(Part::LongBurst) && contender.mode().is_some() {
            eprintln!("A long burst: {}", contender.name());
            drains::measure_long(*contender, options.long_burst, figures).await;
        }
    }
    print!("{}", report::table(&results));
    if let Some(path) = &options.plot {
        std::fs::write(path, report::plot(&results)).expect("a writable plot file");
    }
    if wanted(Part::Rollout) {
        println!("\n{}", rollout::HEAD);
        for mode in &modes {
            println!("{}", rollout::measure(*mode).await);
        }
    }
    if wanted(Part::Scale) {
        println!("\n{}", scale::HEAD);
        for mode in &modes {
            for size in &options.fleets {
                println!("{}", scale::measure(*mode, *size).await);
            }
        }
    }
    if wanted(Part::Plan) {
        println!("\n{}", plan::measure().await);
    }
}
