//! The declaration of one setting, and its unparsed value.

use clap::{Arg, ArgAction, ValueHint};

use super::values::ValueSyntax;

/// The metadata of a setting, independent of its Rust type.
pub struct Setting {
    pub key: &'static str,
    pub heading: &'static str,
    pub doc: &'static str,
    /// The default value in flag syntax. Empty if there is none.
    pub default: &'static str,
    pub syntax: ValueSyntax,
}

pub struct RawValue {
    pub text: String,
    /// Where the value was set, for error messages: the flag, the variable, or the file and line.
    pub location: String,
}

impl Setting {
    pub fn get_flag_name(&self) -> String {
        self.key.replace('_', "-")
    }

    pub fn get_variable_name(&self) -> String {
        format!("OUTRIGGER_{}", self.key.to_uppercase())
    }

    /// Builds the setting's flag. It accepts any text, so that an invalid value gets the same error
    /// message from a flag, a variable or the file.
    pub fn build_arg(&self, is_visible: bool) -> Arg {
        let help = self.doc.trim().replace('`', "");
        let help = match self.default {
            "" => help,
            default => format!("{help} [default: {default}]"),
        };
        let arg = Arg::new(self.key)
            .long(self.get_flag_name())
            .help(help)
            .help_heading(self.heading)
            .global(true)
            .hide(!is_visible);
        match self.syntax {
            ValueSyntax::Text(name) => arg.value_name(name),
            ValueSyntax::Path => arg.value_name("PATH").value_hint(ValueHint::AnyPath),
            ValueSyntax::List(name) => arg.value_name(name).action(ArgAction::Append),
            // A hidden switch requires `=`, so that a following subcommand or argument is not
            // parsed as its value.
            ValueSyntax::Switch => (arg.value_name("on|off").require_equals(!is_visible))
                .num_args(0..=1)
                .default_missing_value("on"),
            ValueSyntax::Secret => arg.hide(true),
        }
    }
}
