//! Turns API objects into the few fields that we keep.

/// The two methods of `Object` that are the same for every kind.
macro_rules! meta_field {
    () => {
        fn meta(&self) -> &crate::model::facts::meta::Meta {
            &self.meta
        }

        fn meta_mut(&mut self) -> &mut crate::model::facts::meta::Meta {
            &mut self.meta
        }
    };
}

mod capa;
mod capi;
mod fields;
mod kubernetes;
mod own;
mod pod;
