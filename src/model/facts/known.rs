//! The three answers to "is it there?".

/// Unknown never justifies a delete, a completion or a shorter list.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Known<T> {
    Present(T),
    Absent,
    #[default]
    Unknown,
}

impl<T> Known<T> {
    pub fn present(&self) -> Option<&T> {
        match self {
            Self::Present(value) => Some(value),
            _ => None,
        }
    }
}
