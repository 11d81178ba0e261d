use serde_json::{Value, json};

use super::calendar::Calendar;
use crate::model::api::disruption::{Disruption, MaxNodes};
use crate::model::time::{Time, hours, mins};

fn calendar(disruption: Value) -> Result<Calendar, String> {
    Calendar::read(&serde_json::from_value::<Disruption>(disruption).unwrap())
}

fn weekly(zone: &str, days: &[&str], start: &str, duration: &str) -> Result<Calendar, String> {
    let window = json!({"days": days, "start": start, "duration": duration});
    calendar(json!({"timeZone": zone, "windows": [window]}))
}

/// The opening at or after a time, in UTC and without the year.
fn opening(calendar: &Calendar, time: &str) -> String {
    let opening = calendar.opening(time.parse().unwrap()).unwrap();
    let short = |time: Time| time.to_string()[5..16].to_owned();
    format!("{} {}", short(opening.from), short(opening.until))
}

#[test]
fn windows_are_right_across_midnight_and_daylight_saving() {
    // Berlin's clocks go forward on Sunday 2027-03-28, and back on Sunday 2027-10-31.
    #[rustfmt::skip]
    let rows = [
        ("UTC", "Mon", "22:00", "6h", "2027-01-04T21:59:59Z", "01-04T22:00 01-05T04:00"),
        ("UTC", "Mon", "22:00", "6h", "2027-01-05T03:00:00Z", "01-05T03:00 01-05T04:00"),
        ("UTC", "Mon", "22:00", "6h", "2027-01-05T04:00:00Z", "01-11T22:00 01-12T04:00"),
        ("UTC", "Sun", "24:00", "1h", "2027-01-01T00:00:00Z", "01-04T00:00 01-04T01:00"),
        ("UTC", "Fri", "18:00", "168h", "2027-01-08T17:00:00Z", "01-08T17:00 01-08T18:00"),
        ("Pacific/Auckland", "Mon", "9:00", "1h", "2027-01-03T00:00:00Z", "01-03T20:00 01-03T21:00"),
        ("Europe/Berlin", "Sat", "22:00", "6h", "2027-03-27T00:00:00Z", "03-27T21:00 03-28T03:00"),
        ("Europe/Berlin", "Sun", "22:00", "1h", "2027-03-27T00:00:00Z", "03-28T20:00 03-28T21:00"),
        ("Europe/Berlin", "Sun", "02:30", "1h", "2027-03-27T00:00:00Z", "03-28T01:30 03-28T02:30"),
        ("Europe/Berlin", "Sun", "02:30", "30m", "2027-10-30T00:00:00Z", "10-31T00:30 10-31T01:00"),
        ("Europe/Berlin", "Sun", "02:30", "30m", "2027-10-31T01:00:00Z", "11-07T01:30 11-07T02:00"),
        (" america/new_york ", "Tue", "10pm", "1h", "2027-07-05T00:00:00Z", "07-07T02:00 07-07T03:00"),
    ];
    for (zone, day, start, duration, now, expected) in rows {
        let calendar = weekly(zone, &[day], start, duration).unwrap();
        assert_eq!(opening(&calendar, now), expected, "{zone} {day} {start}");
    }
}

#[test]
fn days_and_times_are_taken_as_people_write_them() {
    let monday: Time = "2027-01-04T00:00:00Z".parse().unwrap();
    for (days, expected) in [
        (&["Mon", "TUESDAY", " weds ", "Thurs.", "fr"][..], "MTWTF.."),
        (&["Mon-Wed"], "MTW...."),
        (&["Fri \u{2013} Mon"], "M...FSS"),
        (&["tue, sat", "Sundays"], ".T...SS"),
        (&["weekdays"], "MTWTF.."),
        (&["Weekend"], ".....SS"),
        (&[], "MTWTFSS"),
    ] {
        let calendar = weekly("UTC", days, "0:00", "1h").unwrap();
        let open = "MTWTFSS".chars().enumerate().map(|(day, letter)| {
            let time = monday + hours(24) * day as i64;
            let is_open = calendar.opening(time).unwrap().from == time;
            if is_open { letter } else { '.' }
        });
        assert_eq!(String::from_iter(open), expected, "{days:?}");
    }
    #[rustfmt::skip]
    let times = [
        ("22:00", 1320), ("9:05", 545), ("09:05:00", 545), ("22.30", 1350), ("22h", 1320), ("22h30", 1350),
        ("10pm", 1320), ("10:30 P.M.", 1350), ("12am", 0), ("12:15pm", 735), ("Noon", 720), ("midnight", 0),
    ];
    for (start, minutes) in times {
        let calendar = weekly("UTC", &["Mon"], start, "1m").unwrap();
        let opens = calendar.opening(monday).unwrap().from;
        assert_eq!(opens - monday, mins(minutes), "{start}");
    }
}

#[test]
fn a_wrong_zone_day_or_time_is_named() {
    let error = |calendar: Result<Calendar, String>| calendar.err().unwrap_or_default();
    for zone in ["Europe/Berln", "", "+02:00", "Etc/Unknown", "../etc/passwd"] {
        let error = error(calendar(json!({"timeZone": zone})));
        assert!(error.starts_with("disruption.timeZone: "), "{zone}");
    }
    for day in ["Funday", "", "M", "Mon-", "Mon-Tue-Wed", "1", "Montag"] {
        let error = error(weekly("UTC", &["Mon", day], "1:00", "1h"));
        assert!(error.starts_with("disruption.windows[0].days: "), "{day}");
    }
    for start in [
        "25:00",
        "24:01",
        "9:60",
        "9:5",
        "13pm",
        "0am",
        "",
        "-1:00",
        "1:00:00:00",
        "22:00Z",
    ] {
        let error = error(weekly("UTC", &[], start, "1h"));
        assert!(
            error.starts_with("disruption.windows[0].start: "),
            "{start}"
        );
    }
    for duration in ["0s", "169h"] {
        assert!(error(weekly("UTC", &[], "1:00", duration)).contains("duration"));
    }
}

#[test]
fn freezes_are_cut_out_of_windows() {
    let freeze = |from: &str, until: &str| json!({"from": format!("2027-{from}:00Z"), "until": format!("2027-{until}:00Z")});
    let freezes = [
        freeze("01-04T23:00", "01-06T00:00"),
        freeze("01-06T00:00", "01-06T01:00"),
    ];
    let windows = [json!({"start": "22:00", "duration": "4h"})];
    let calendar = calendar(json!({"windows": windows, "freezes": freezes})).unwrap();
    assert_eq!(
        opening(&calendar, "2027-01-04T12:00:00Z"),
        "01-04T22:00 01-04T23:00"
    );
    assert_eq!(
        opening(&calendar, "2027-01-04T23:00:00Z"),
        "01-06T01:00 01-06T02:00"
    );
    let [after, before]: [Time; 2] =
        ["2027-01-01T12:00:00Z", "2027-01-06T00:30:00Z"].map(|time| time.parse().unwrap());
    let last = calendar.last_opening(after, before).unwrap();
    assert_eq!(last.from.to_string(), "2027-01-04T22:00:00Z");
}

#[test]
fn a_window_is_open_exactly_when_a_walk_through_the_wall_clock_says_so() {
    let mut random = fastrand::Rng::with_seed(1);
    let zones = [
        "Europe/Berlin",
        "America/Sao_Paulo",
        "Australia/Lord_Howe",
        "Asia/Kathmandu",
    ];
    for _ in 0..200 {
        let zone = random.choice(zones).unwrap();
        let (day, hour, length) = (random.usize(..7), random.i8(4..24), random.i64(1..100));
        let name = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"][day];
        let calendar = weekly(zone, &[name], &format!("{hour}:00"), &format!("{length}h")).unwrap();
        let now = Time(1_798_761_600_000) + mins(15) * random.i64(0..35_000);
        let opens_at = |time: Time| {
            let stamp = jiff::Timestamp::from_millisecond(time.0).unwrap();
            let wall = stamp.in_tz(zone).unwrap();
            let weekday = wall.weekday().to_monday_zero_offset() as usize;
            (weekday, wall.hour(), wall.minute()) == (day, hour, 0)
        };
        let is_open = (0..length * 4).any(|back| opens_at(now - mins(15) * back));
        assert_eq!(
            calendar.opening(now).unwrap().from == now,
            is_open,
            "{zone} {now}"
        );
    }
}

#[test]
fn a_budget_is_a_number_or_a_share_rounded_up() {
    for (written, size, places) in [
        (json!("10%"), 30, Some(3)),
        (json!("10%"), 31, Some(4)),
        (json!("10%"), 0, Some(1)),
        (json!("0%"), 30, Some(0)),
        (json!("100%"), 30, None),
        (json!(2), 30, Some(2)),
        (json!("2"), 30, Some(2)),
    ] {
        assert_eq!(MaxNodes::try_from(written).unwrap().places(size), places);
    }
    for wrong in [
        json!("101%"),
        json!(-1),
        json!("ten"),
        json!(1.5),
        json!(""),
    ] {
        assert!(MaxNodes::try_from(wrong).is_err());
    }
}
