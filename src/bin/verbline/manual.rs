//! `verbline manual`: one man page for every subcommand, made from the flags' own help.

use std::io::{self, Write};

use anyhow::Result;
use clap::Command;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};

use crate::{flags, output};

const EXIT_STATUS: &[(&str, &str)] = &[
    ("0", "Success. For doctor and selftest, warnings do not count."),
    ("1", "The run could not start or finish, a byte was wrong, or a check failed."),
    ("2", "A bad flag."),
    ("3", "compare found a regression."),
    ("126, 127", "exec could not run its command, or find it. Otherwise it has that one's status."),
    ("130", "Ctrl-C."),
    ("141", "Standard output was a pipe whose reader left."),
];

const ENVIRONMENT: &[(&str, &str)] = &[
    ("VERBLINE_*", "The library's settings, which docs/settings.md in the source lists."),
    ("RUST_LOG", "With the value debug, the library's log goes to standard error."),
];

pub fn print() -> Result<()> {
    let mut tool = flags::grammar().disable_help_subcommand(true);
    tool.build();
    let man = Man::new(tool.clone()).title("VERBLINE").manual("User Commands");
    let mut page = Vec::new();
    // With no date, the page is the same for every build. An empty argument needs its quotes.
    man.date("\"\"").render_title(&mut page)?;
    let man = Man::new(tool.clone());
    man.render_name_section(&mut page)?;
    man.render_synopsis_section(&mut page)?;
    man.render_description_section(&mut page)?;
    let summaries = tool.get_subcommands().map(|command| (command.get_name(), about(command)));
    list("COMMANDS", summaries).to_writer(&mut page)?;
    man.render_options_section(&mut page)?;
    for command in tool.get_subcommands() {
        section(command, &mut page)?;
    }
    list("EXIT STATUS", EXIT_STATUS.iter().copied()).to_writer(&mut page)?;
    list("ENVIRONMENT", ENVIRONMENT.iter().copied()).to_writer(&mut page)?;
    output::print(String::from_utf8(page)?.trim_end())
}

fn about(command: &Command) -> String {
    command.get_about().map(ToString::to_string).unwrap_or_default()
}

/// A subcommand's usage and flags. Its groups of flags become subsections.
fn section(command: &Command, page: &mut Vec<u8>) -> io::Result<()> {
    let usage = command.clone().render_usage().to_string();
    Roff::new()
        .control("SH", [format!("VERBLINE {}", command.get_name().to_uppercase()).as_str()])
        .text([bold(usage.trim_start_matches("Usage: "))])
        .control("PP", [])
        .text([roman(about(command))])
        .to_writer(page)?;
    let mut options = Vec::new();
    Man::new(command.clone()).render_options_section(&mut options)?;
    page.write_all(String::from_utf8_lossy(&options).replace("\n.SH ", "\n.SS ").as_bytes())
}

fn list<'a>(heading: &str, entries: impl Iterator<Item = (&'a str, impl Into<String>)>) -> Roff {
    let mut list = Roff::new();
    list.control("SH", [heading]);
    for (term, meaning) in entries {
        list.control("TP", []).text([bold(term)]).text([roman(meaning)]);
    }
    list
}
