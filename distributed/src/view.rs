//! A description of a solver as it was built.

use std::fmt;

use serde::Serialize;

/// One part of a solver, with the parts inside it. It prints as an indented tree.
///
/// Counts cover all ranks. The wording of the notes is for people, and may change.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct View {
    /// The name that configures it, such as `gmres` or `ilu`.
    pub name: String,
    /// The values that it stores, those of its parts included. Work vectors do not count.
    pub entries: u64,
    /// Its settings, and what was decided while building it.
    pub notes: Vec<String>,
    /// The parts inside it.
    pub parts: Vec<View>,
}

impl View {
    pub(crate) fn new(name: impl ToString, entries: u64) -> Self {
        Self { name: name.to_string(), entries, notes: Vec::new(), parts: Vec::new() }
    }

    pub(crate) fn note(mut self, note: impl ToString) -> Self {
        self.notes.push(note.to_string());
        self
    }

    pub(crate) fn first_note(mut self, note: impl ToString) -> Self {
        self.notes.insert(0, note.to_string());
        self
    }

    pub(crate) fn part(mut self, part: Self) -> Self {
        self.entries += part.entries;
        self.parts.push(part);
        self
    }

    fn write(&self, f: &mut fmt::Formatter<'_>, indent: usize) -> fmt::Result {
        write!(f, "{:indent$}{}", "", self.name)?;
        if self.entries > 0 && self.parts.is_empty() {
            write!(f, ", {} values", self.entries)?;
        }
        writeln!(f)?;
        self.notes.iter().try_for_each(|note| writeln!(f, "{:indent$}  - {note}", ""))?;
        self.parts.iter().try_for_each(|part| part.write(f, indent + 2))
    }
}

impl fmt::Display for View {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(f, 0)
    }
}
