//! The figures as a Markdown table and as a plot.

use super::contender::Contender;
use super::drains::Figures;

type Row = (&'static str, &'static str, fn(&Figures) -> Option<f64>);

const ROWS: [Row; 9] = [
    ("Message to cordon, median", " s", |figures| {
        median(&figures.cordon)
    }),
    ("Message to cordon, p99", " s", |figures| {
        quantile(&figures.cordon, 0.99)
    }),
    ("Message to completed hook, median", " s", |figures| {
        median(&figures.completed)
    }),
    ("Burst: all cordoned", " s", |figures| {
        median(&figures.burst_cordoned)
    }),
    ("Burst: all hooks completed", " s", |figures| {
        median(&figures.burst_completed)
    }),
    ("Burst: AWS calls per node", "", |figures| {
        median(&figures.aws_calls)
    }),
    ("Burst: peak memory", " MB", |figures| {
        median(&figures.megabytes)
    }),
    ("Launch event to Machine, median", " s", |figures| {
        median(&figures.launch_to_machine)
    }),
    (
        "Spot warning behind 10,000 messages, to cordon",
        " s",
        |figures| median(&figures.behind_flood),
    ),
];

fn quantile(samples: &[f64], share: f64) -> Option<f64> {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted
        .get(((sorted.len() as f64 * share).ceil() as usize).checked_sub(1)?)
        .copied()
}

fn median(samples: &[f64]) -> Option<f64> {
    quantile(samples, 0.5)
}

fn rounded(value: f64) -> String {
    let decimals = [1.0, 10.0, 100.0]
        .iter()
        .filter(|limit| value < **limit)
        .count();
    format!("{value:.decimals$}")
}

pub fn table(results: &[(Contender, Figures)]) -> String {
    let line = |first: &str, cell: &dyn Fn(&(Contender, Figures)) -> String| {
        format!(
            "| {first} |{}\n",
            results
                .iter()
                .map(|result| format!(" {} |", cell(result)))
                .collect::<String>()
        )
    };
    let rows = ROWS.map(|(name, unit, figure)| {
        line(name, &|(_, figures)| {
            figure(figures)
                .map(|value| rounded(value) + unit)
                .unwrap_or_default()
        })
    });
    line("", &|(contender, _)| contender.name().to_owned())
        + &line("---", &|_| "--:".into())
        + &rows.concat()
}

/// The times, as dots on a logarithmic axis from 1 ms to 1000 s.
pub fn plot(results: &[(Contender, Figures)]) -> String {
    let x = |seconds: f64| 250.0 + (seconds.max(0.001).log10() + 3.0) * 80.0;
    let colour =
        |contender: &Contender| ["#999999", "#0072b2", "#e69f00", "#d55e00"][*contender as usize];
    let text = |x: f64, y: f64, anchor: &str, text: &str| {
        format!("<text x='{x:.0}' y='{y:.0}' text-anchor='{anchor}'>{text}</text>\n")
    };
    let mut svg = "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 770 270' font-family='sans-serif' font-size='13'>\n<rect width='770' height='270' fill='white'/>\n".to_owned();
    for (power, label) in (-3..).zip(["1 ms", "10 ms", "0.1 s", "1 s", "10 s", "100 s", "1000 s"]) {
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
        let at = 260.0 + 120.0 * index as f64;
        svg += &(dot(at, 18.0, contender) + &text(at + 12.0, 23.0, "start", contender.name()));
    }
    for (index, (name, _, figure)) in ROWS[..5].iter().enumerate() {
        let y = 60.0 + 40.0 * index as f64;
        svg += &text(235.0, y + 4.0, "end", name);
        svg.extend(
            results
                .iter()
                .filter_map(|(contender, figures)| Some(dot(x(figure(figures)?), y, contender))),
        );
    }
    svg + "</svg>\n"
}
