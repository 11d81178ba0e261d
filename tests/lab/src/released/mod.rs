//! What a release offers and stores, recorded so that later versions can be held to it.

pub mod names;
mod snapshot;

pub use snapshot::Snapshot;

/// The folder of each release in `tests/released`.
pub fn all() -> Vec<std::path::PathBuf> {
    let entries =
        std::fs::read_dir(crate::source("tests/released")).expect("the recorded releases");
    let mut folders: Vec<_> = entries
        .map(|entry| entry.expect("a folder").path())
        .collect();
    assert!(!folders.is_empty(), "no release is recorded");
    folders.sort();
    folders
}
