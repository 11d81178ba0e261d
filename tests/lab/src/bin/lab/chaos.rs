//! The long chaos run.

use std::time::Instant;

use lab::Lab;
use lab::chaos::{Chaos, Damage, EVERY_TROUBLE};
use lab::kube::{ControlPlane, Options};

/// Three rounds of every fault make a thousand retirements.
const WAVE: usize = 31;

pub async fn run(retirements: usize) {
    let mut chaos = Chaos::start(
        Lab::on(
            ControlPlane::start(Options {
                audit: false,
                ..Options::default()
            })
            .await,
        )
        .await,
        WAVE,
    )
    .await;
    for trouble in EVERY_TROUBLE
        .into_iter()
        .cycle()
        .take(retirements.div_ceil(WAVE))
    {
        let began = Instant::now();
        chaos.wave(trouble).await;
        println!(
            "{:>5} retired  {:>5.1}s  {trouble:?}",
            chaos.retired.len(),
            began.elapsed().as_secs_f64()
        );
    }
    let damage = chaos.damage().await;
    println!("{damage:?}");
    assert_eq!(damage, Damage::default());
}
