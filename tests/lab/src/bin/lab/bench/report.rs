//! The figures as a Markdown table and as a plot.

use super::contender::Contender;
use super::drains::{Burst, Figures};

/// A name, a unit, and a contender's figure. Ratios are to the floor's figures, which come second.
type Row = (
    &'static str,
    &'static str,
    fn(&Figures, &Figures) -> Option<f64>,
);

const ROWS: [Row; 17] = [
    ("Message to cordon, median", " s", |own, _| {
        median(&own.cordon)
    }),
    ("Message to completed hook, median", " s", |own, _| {
        median(&own.completed)
    }),
    ("Burst: all cordoned", " s", |own, _| {
        of(&own.bursts, |burst| Some(burst.cordoned))
    }),
    ("Burst: all hooks completed", " s", |own, _| {
        completed(&own.bursts)
    }),
    ("Slow links: all hooks completed", " s", |own, _| {
        completed(&own.slow_bursts)
    }),
    ("Message to cordon, slowest", " s", |own, _| {
        own.cordon.iter().copied().reduce(f64::max)
    }),
    ("Burst: ratio to the floor", "", |own, floor| {
        Some(completed(&own.bursts)? / completed(&floor.bursts)?)
    }),
    ("Slow links: ratio to the floor", "", |own, floor| {
        Some(completed(&own.slow_bursts)? / completed(&floor.slow_bursts)?)
    }),
    ("Burst: AWS calls per node", "", |own, _| {
        of(&own.bursts, |burst| burst.aws_calls)
    }),
    ("Slow links: AWS calls per node", "", |own, _| {
        of(&own.slow_bursts, |burst| burst.aws_calls)
    }),
    ("Long burst: all hooks completed", " s", |own, _| {
        completed(&own.long_bursts)
    }),
    ("Long burst: AWS calls per node", "", |own, _| {
        of(&own.long_bursts, |burst| burst.aws_calls)
    }),
    (
        "Long burst: the same until its Nodes are gone",
        "",
        |own, _| median(&own.aws_calls_to_the_end),
    ),
    ("Burst: peak memory", " MB", |own, _| {
        of(&own.bursts, |burst| burst.megabytes)
    }),
    ("Slow links: peak memory", " MB", |own, _| {
        of(&own.slow_bursts, |burst| burst.megabytes)
    }),
    (
        "Slow links: Spot warning behind 10,000 messages, to cordon",
        " s",
        |own, _| median(&own.behind_flood),
    ),
    ("Launch event to Machine, median", " s", |own, _| {
        median(&own.launch_to_machine)
    }),
];

fn median(samples: &[f64]) -> Option<f64> {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted.get(sorted.len() / 2).copied()
}

fn of(bursts: &[Burst], figure: fn(&Burst) -> Option<f64>) -> Option<f64> {
    median(&Vec::from_iter(bursts.iter().filter_map(figure)))
}

fn completed(bursts: &[Burst]) -> Option<f64> {
    of(bursts, |burst| Some(burst.completed))
}

fn rounded(value: f64) -> String {
    let decimals = [1.0, 10.0, 100.0]
        .iter()
        .filter(|limit| value < **limit)
        .count();
    format!("{value:.decimals$}")
}

/// Leaves out the rows that nobody has a figure for.
pub fn table(results: &[(Contender, Figures)]) -> String {
    let unmeasured = Figures::default();
    let floor = results.iter().find(|(one, _)| *one == Contender::Floor);
    let floor = floor.map_or(&unmeasured, |(_, figures)| figures);
    let mut rows = String::new();
    for (name, unit, figure) in ROWS {
        let cell = |own| figure(own, floor).map_or(String::new(), |value| rounded(value) + unit);
        let cells = Vec::from_iter(results.iter().map(|(_, own)| cell(own)));
        if cells.iter().any(|cell| !cell.is_empty()) {
            rows += &format!(
                "| {name} | {} |
",
                cells.join(" | ")
            );
        }
    }
    if rows.is_empty() {
        return rows;
    }
    let names = Vec::from_iter(results.iter().map(|(contender, _)| contender.name()));
    let rule = "--:|".repeat(names.len());
    format!(
        "| | {} |
|---|{rule}
{rows}",
        names.join(" | ")
    )
}

/// The times, as dots on a logarithmic axis from 1 ms to 100 s.
pub fn plot(results: &[(Contender, Figures)]) -> String {
    let x = |seconds: f64| 250.0 + (seconds.max(0.001).log10() + 3.0) * 96.0;
    let colour =
        |contender: &Contender| ["#999999", "#0072b2", "#009e73", "#e69f00"][*contender as usize];
    let text = |x: f64, y: f64, anchor: &str, text: &str| {
        format!("<text x='{x:.0}' y='{y:.0}' text-anchor='{anchor}'>{text}</text>\n")
    };
    let mut svg = "<svg xmlns='http://www.w3.org/2000/svg' viewBox='-20 0 790 270' font-family='sans-serif' font-size='13'>\n<rect x='-20' width='790' height='270' fill='white'/>\n".to_owned();
    for (power, label) in (-3..).zip(["1 ms", "10 ms", "0.1 s", "1 s", "10 s", "100 s"]) {
        let at = x(10f64.powi(power));
        svg += &(format!("<path d='M{at:.0} 40V240' stroke='#dddddd'/>\n")
            + &text(at, 258.0, "middle", label));
    }
    let dot = |x: f64, y: f64, contender| {
        format!(
            "<circle cx='{x:.0}' cy='{y:.0}' r='6' fill='{}' fill-opacity='0.85'/>\n",
            colour(contender)
        )
    };
    for (index, (contender, _)) in results.iter().enumerate() {
        let at = 190.0 + 145.0 * index as f64;
        svg += &(dot(at, 18.0, contender) + &text(at + 12.0, 23.0, "start", contender.name()));
    }
    for (index, (name, _, figure)) in ROWS[..5].iter().enumerate() {
        let y = 60.0 + 40.0 * index as f64;
        svg += &text(235.0, y + 4.0, "end", name);
        svg.extend(results.iter().filter_map(|(contender, figures)| {
            Some(dot(x(figure(figures, figures)?), y, contender))
        }));
    }
    svg + "</svg>\n"
}
