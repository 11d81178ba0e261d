//! Readiness as a set of named problems.

use std::collections::BTreeMap;

use parking_lot::Mutex;

/// At most one problem for each part. The process is ready while there are none.
#[derive(Debug, Default)]
pub struct Readiness(Mutex<BTreeMap<String, String>>);

impl Readiness {
    /// Says whether that changed anything.
    pub fn set(&self, part: &str, problem: Option<String>) -> bool {
        let mut problems = self.0.lock();
        match problem {
            Some(problem) => problems.insert(part.to_owned(), problem.clone()) != Some(problem),
            None => problems.remove(part).is_some(),
        }
    }

    pub fn problems(&self) -> Vec<String> {
        self.0
            .lock()
            .iter()
            .map(|(part, problem)| format!("{part}: {problem}"))
            .collect()
    }
}
