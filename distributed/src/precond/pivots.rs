//! What the pivots of a complete factorisation show of its matrix.

use biloba_core::factor::Inertia;

/// The same on every rank. The default shows nothing.
#[derive(Clone, Copy, Default)]
pub(crate) struct Pivots {
    pub inertia: Option<Inertia>,
    pub is_singular: bool,
    pub dependent_row: Option<u64>,
}

impl Pivots {
    /// For a view.
    pub fn notes(self) -> impl Iterator<Item = String> {
        let inertia = self.inertia.map(|Inertia { positive, negative, zero, .. }| {
            format!("inertia: {positive} positive, {negative} negative and {zero} zero")
        });
        let singular = self.is_singular.then(|| match self.dependent_row {
            Some(row) => {
                format!("the matrix is singular: row {row} (counting from 0) depends on others")
            }
            None => "the matrix is singular, or too nearly so for this precision".into(),
        });
        inertia.into_iter().chain(singular)
    }
}
