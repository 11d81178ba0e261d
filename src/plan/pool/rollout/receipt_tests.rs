use serde_json::json;

use super::receipt::{Item, follow};
use crate::model::api::policy_status::{RolloutPhase, RolloutReport};
use crate::model::api::receipt::Receipt;
use crate::model::time::{Time, hours, mins, secs};
use crate::plan::Plan;

/// However long a rollout takes, and whenever an agent looks, each Retirement counts once although it is kept for an hour only.
#[test]
fn each_retirement_of_a_rollout_counts_once() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let start = Time(0) + hours(9);
        let ends =
            Vec::from_iter((0..random.usize(1..40)).map(|_| start + secs(random.i64(1..20_000))));
        let (done_at, receipt) = (
            *ends.iter().max().unwrap(),
            Receipt {
                moved: 3,
                forced: 1,
                downtime: secs(2),
                incomplete: false,
            },
        );
        let (mut now, mut last) = (start, RolloutReport::default());
        while now < done_at + hours(2) {
            // One more has ended before the rollout, and one ends long after it.
            let all = ends
                .iter()
                .copied()
                .chain([start - secs(1), done_at + hours(1)]);
            let kept = all.filter(|end| (*end - mins(1)..*end + hours(1)).contains(&now));
            let items = Vec::from_iter(kept.map(|end| Item {
                receipt,
                finished_at: Some(end).filter(|end| *end <= now),
                is_open: end > now,
                ..Item::default()
            }));
            let phase = if now == start || now < done_at - secs(30) {
                RolloutPhase::Rolling
            } else {
                RolloutPhase::Done
            };
            let mut report = RolloutReport {
                phase,
                ..RolloutReport::default()
            };
            follow(&mut report, &last, &items, &mut Plan::new(now));
            last = serde_json::from_value(json!(report)).unwrap();
            now = now + secs(random.i64(1..1500));
        }
        let (sum, count) = (last.receipt.unwrap(), ends.len() as i32);
        assert_eq!(
            (sum.total.moved, sum.total.forced, sum.total.downtime),
            (3 * count, count, secs(2) * count.into()),
            "seed {seed}"
        );
        assert!(sum.ended_at >= Some(done_at) && sum.carried.is_none());
    }
}
