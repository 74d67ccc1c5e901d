//! One row of a file, whatever its container. Schemas take the fields that they know, and the rest is metadata.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{MAX_NESTING, Mapping, too_deep, value};
use crate::domain::Metadata;

#[derive(Debug, Default)]
pub struct Row {
    pub fields: Metadata,
    /// Fractional numbers as the file wrote them, by column: a float does not keep every digit.
    pub digits: BTreeMap<String, String>,
    /// The row comes from a table with semicolons, where a comma may be a decimal mark.
    pub decimal_comma: bool,
}

impl From<Metadata> for Row {
    fn from(fields: Metadata) -> Self {
        Self { fields, ..Self::default() }
    }
}

/// Column names compare without regard to case, or to the choice of space, hyphen or underscore.
pub fn same_name(a: &str, b: &str) -> bool {
    fn fold(name: &str) -> impl Iterator<Item = u8> {
        name.bytes().map(|byte| if matches!(byte, b' ' | b'-') { b'_' } else { byte.to_ascii_lowercase() })
    }
    let (a, b) = (a.trim(), b.trim());
    a.len() == b.len() && fold(a).eq(fold(b))
}

impl Row {
    /// The column called `name`, as the file spells it.
    fn column(&self, name: &str) -> Option<&String> {
        let mut alike = self.fields.keys().filter(|column| same_name(column, name));
        alike.clone().find(|column| *column == name).or_else(|| alike.next())
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        self.fields.get(self.column(name)?)
    }

    pub fn has(&self, name: &str) -> bool {
        self.column(name).is_some()
    }

    /// The first of `names` that is a column.
    pub fn first<'a>(&self, names: &[&'a str]) -> Option<&'a str> {
        names.iter().copied().find(|name| self.has(name))
    }

    pub fn written_digits(&self, name: &str) -> Option<&String> {
        self.digits.get(self.column(name)?)
    }

    /// Removes a field. One that is not there is null.
    pub fn take(&mut self, name: &str) -> Value {
        self.column(name).cloned().and_then(|column| self.fields.shift_remove(&column)).unwrap_or_default()
    }

    /// Removes a field and converts it, naming the field in any error. Null gives `None`.
    pub fn optional<T>(&mut self, name: &str, convert: impl FnOnce(Value) -> Result<T>) -> Result<Option<T>> {
        let value = Some(self.take(name)).filter(|value| !value.is_null());
        value.map(convert).transpose().with_context(|| format!("`{name}`"))
    }

    pub fn required<T>(&mut self, name: &str, convert: impl FnOnce(Value) -> Result<T>) -> Result<T> {
        self.optional(name, convert)?.with_context(|| format!("`{name}` is missing or empty"))
    }

    /// Blank text gives `None`.
    pub fn text(&mut self, name: &str) -> Result<Option<String>> {
        Ok(self.optional(name, value::text)?.filter(|text| !text.trim().is_empty()))
    }

    /// For an error message.
    pub fn columns(&self) -> String {
        self.fields.keys().take(20).map(|column| value::excerpt(column)).collect::<Vec<_>>().join(", ")
    }

    /// Renames the mapped columns, and returns the first mapping whose column is not there.
    pub fn remap<'a>(&mut self, mappings: &'a [Mapping]) -> Option<&'a Mapping> {
        // All are read before any is renamed, so that two columns can change places.
        let found: Vec<_> = mappings.iter().map(|mapping| self.at_path(&mapping.column).cloned()).collect();
        let digits: Vec<_> = mappings.iter().map(|mapping| self.written_digits(&mapping.column).cloned()).collect();
        let missing = found.iter().position(Option::is_none).map(|index| &mappings[index]);
        for mapping in mappings {
            self.take(&mapping.column);
        }
        for ((mapping, value), digits) in mappings.iter().zip(found).zip(digits) {
            let value = value.unwrap_or_default();
            let field = match mapping.field.as_str() {
                "solution" if value::is_list(&value) => "completions",
                "solution" => "steps",
                field => field,
            };
            let displaced = self.take(field);
            if !displaced.is_null() {
                self.fields.insert(format!("unmapped_{field}"), displaced);
            }
            self.fields.insert(field.to_owned(), value);
            self.digits.remove(field);
            self.digits.extend(digits.map(|digits| (field.to_owned(), digits)));
        }
        missing
    }

    /// A column, or a value inside one, such as `extra.answers.0`.
    fn at_path(&self, path: &str) -> Option<&Value> {
        self.get(path).or_else(|| {
            let (column, rest) = path.split_once('.')?;
            self.get(column)?.pointer(&format!("/{}", rest.replace('.', "/")))
        })
    }

    /// The columns that nobody took, with the members of a `metadata` object among them.
    pub fn into_metadata(mut self) -> Result<Metadata> {
        let mut metadata = Metadata::new();
        if self.get("metadata").is_some_and(|value| value.is_null() || value::is_object(value)) {
            metadata = self.optional("metadata", value::object)?.unwrap_or_default();
        }
        metadata.extend(self.fields.into_iter().filter(|(_, value)| !value.is_null()));
        ensure!(metadata.values().all(|value| value::depth(value) <= MAX_NESTING), too_deep());
        Ok(metadata)
    }
}
