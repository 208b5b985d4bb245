//! The steps from variables to settings, for the kit. None of them reads the environment.

use super::Chosen;
pub use super::Settings;
pub use super::key::Secret;
use super::{Builder, Result};

/// What every variable's name starts with.
pub const PREFIX: &str = super::PREFIX;
/// Every setting's name.
pub const NAMES: &[&str] = Settings::NAMES;

/// What the builder has chosen, and the defaults.
pub fn chosen(builder: &Builder) -> Result<Settings> {
    builder.settings_from(&[])
}

/// What the variables say, and the defaults. No key file is opened.
pub fn resolve(variables: &[(String, String)]) -> Result<Settings> {
    Settings::resolve(&Chosen::default(), variables)
}

/// The name of a setting's variable.
pub fn variable(name: &str) -> String {
    super::variable(name)
}

/// The warning for a variable that is no setting.
pub fn misspelling(name: &str) -> Option<String> {
    super::misspelling(name)
}
