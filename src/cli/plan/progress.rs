//! One line on a terminal that shows how far the reading has come.

use std::io::{IsTerminal, Write};

use parking_lot::Mutex;

/// Goes back to the start of the line, and empties it.
const CLEAR: &str = "\r\x1b[K";
const OBJECTS_PER_REDRAW: usize = 250;

/// It draws only if standard error is a terminal, and clears its line when it is dropped.
pub struct Progress(Option<Mutex<Counts>>);

#[derive(Default)]
struct Counts {
    objects: usize,
    clusters_read: usize,
    clusters: usize,
}

impl Progress {
    pub fn new() -> Self {
        let progress = Self(std::io::stderr().is_terminal().then(Mutex::default));
        progress.expect_clusters(0);
        progress
    }

    pub fn expect_clusters(&self, count: usize) {
        if let Some(mut counts) = self.0.as_ref().map(Mutex::lock) {
            counts.clusters = count;
            counts.draw();
        }
    }

    pub fn add_cluster(&self) {
        if let Some(mut counts) = self.0.as_ref().map(Mutex::lock) {
            counts.clusters_read += 1;
            counts.draw();
        }
    }

    pub fn add_object(&self) {
        if let Some(mut counts) = self.0.as_ref().map(Mutex::lock) {
            counts.objects += 1;
            if counts.objects.is_multiple_of(OBJECTS_PER_REDRAW) {
                counts.draw();
            }
        }
    }
}

impl Counts {
    fn draw(&self) {
        let mut text = format!("{CLEAR}Reading: {} objects", self.objects);
        if self.clusters > 1 {
            text += &format!(
                ", {} of {} clusters done",
                self.clusters_read, self.clusters
            );
        }
        let _ = std::io::stderr().write_all(text.as_bytes());
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.0.is_some() {
            let _ = std::io::stderr().write_all(CLEAR.as_bytes());
        }
    }
}
