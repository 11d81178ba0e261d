//! The same work through poolwarden, aws-node-termination-handler and a bare client, in one run.

mod contender;
mod drains;
mod plan;
mod profile;
mod report;
mod scale;

use std::path::PathBuf;

use contender::Contender;

#[derive(clap::Args)]
pub struct Options {
    /// Run only these; by default all, which needs LAB_NTH
    #[arg(long, value_delimiter = ',')]
    only: Vec<Part>,
    /// How often each contender takes its turn; NTH's defaults take ten minutes, and so only one
    #[arg(long, default_value_t = 3)]
    rounds: usize,
    /// How many lone events to time in a round
    #[arg(long, default_value_t = 20)]
    samples: usize,
    /// Sizes of the settled fleets, in pools of 100
    #[arg(long, value_delimiter = ',', default_value = "1000,10000")]
    fleets: Vec<usize>,
    /// Write a plot to this SVG file
    #[arg(long)]
    plot: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Part {
    Floor,
    Poolwarden,
    NthTuned,
    NthDefaults,
    Scale,
    Plan,
}

pub async fn run(options: Options) {
    let wanted = |part| options.only.is_empty() || options.only.contains(&part);
    let parts = [
        (Part::Floor, Contender::Floor),
        (Part::Poolwarden, Contender::Poolwarden),
        (Part::NthTuned, Contender::NthTuned),
        (Part::NthDefaults, Contender::NthDefaults),
    ];
    if wanted(Part::NthTuned) || wanted(Part::NthDefaults) {
        contender::nth_binary();
    }
    let chosen = parts.into_iter().filter(|(part, _)| wanted(*part));
    let mut results: Vec<_> = chosen
        .map(|(_, contender)| (contender, drains::Figures::default()))
        .collect();
    for round in 1..=options.rounds {
        let is_due =
            |contender: &Contender| round == options.rounds || *contender != Contender::NthDefaults;
        for (contender, figures) in results
            .iter_mut()
            .filter(|(contender, _)| is_due(contender))
        {
            eprintln!("Round {round}: {}", contender.name());
            drains::measure(*contender, options.samples, figures).await;
        }
    }
    if !results.is_empty() {
        println!("{}", report::table(&results));
    }
    if let Some(path) = &options.plot {
        std::fs::write(path, report::plot(&results)).expect("a writable plot file");
    }
    if wanted(Part::Scale) {
        println!("{}", scale::HEAD);
        for size in options.fleets {
            println!("{}", scale::measure(size).await);
        }
    }
    if wanted(Part::Plan) {
        println!("{}", plan::measure().await);
    }
}
