#![no_main]

libfuzzer_sys::fuzz_target!(|body: &str| {
    poolwarden_fuzz::model::facts::message::parse(body)
        .err()
        .inspect(|error| poolwarden_fuzz::check_error(error));
});
