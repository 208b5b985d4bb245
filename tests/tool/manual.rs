//! The man page and the shells' completions, which must cover whatever `--help` lists.

use std::collections::BTreeSet;
use std::process::Command;

use crate::process::{TOOL, run, tool};
use crate::{HostTests, tests};

pub const TESTS: HostTests = tests![
    the_man_page_has_a_section_with_the_flags_of_each_subcommand,
    each_shell_is_told_of_every_subcommand_and_flag,
    bash_completes_subcommands_flags_and_values,
    an_unknown_shell_is_told_the_known_ones,
];

fn printed(arguments: &str) -> String {
    let outcome = run(&mut tool(arguments)).succeeded();
    assert!(outcome.stderr.is_empty(), "{outcome:#?}");
    outcome.stdout.join("\n")
}

fn subcommands() -> Vec<String> {
    let help = printed("--help");
    let lines = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let names = lines.map_while(|line| line.split_whitespace().next());
    let names: Vec<_> = names.filter(|name| *name != "help").map(String::from).collect();
    assert!(names.contains(&"bw".into()) && names.contains(&"completions".into()), "{help}");
    names
}

/// The long flags that begin an entry of a subcommand's help, without their dashes.
fn flags_of(subcommand: &str) -> BTreeSet<String> {
    let help = printed(&format!("{subcommand} --help"));
    let entries = help.lines().filter(|line| line.find('-').is_some_and(|column| column <= 6));
    let flags = entries.filter_map(|line| line.split(' ').find_map(|word| word.strip_prefix("--")));
    let flags: BTreeSet<_> = flags.map(String::from).collect();
    assert!(flags.contains("help"), "{help}");
    flags
}

fn the_man_page_has_a_section_with_the_flags_of_each_subcommand() {
    let page = printed("manual").replace("\\-", "-");
    assert_eq!(page.matches("\n.TH VERBLINE 1 ").count(), 1, "{page}");
    for name in subcommands() {
        let heading = format!("\"VERBLINE {}\"", name.to_uppercase());
        let section = page.split("\n.SH ").find(|section| section.starts_with(&heading));
        let section = section.unwrap_or_else(|| panic!("no {heading} in {page}"));
        for flag in flags_of(&name) {
            assert!(section.contains(&format!("\\fB--{flag}\\fR")), "no --{flag} in {section}");
        }
    }
}

fn each_shell_is_told_of_every_subcommand_and_flag() {
    let shells = [("bash", "complete -F", "--"), ("zsh", "#compdef", "--"), ("fish", "-c", "-l ")];
    for (shell, mark, prefix) in shells {
        let script = printed(&format!("completions {shell}"));
        assert!(script.contains(mark), "{script}");
        for name in subcommands() {
            assert!(script.contains(&name), "{shell} lacks {name}");
            for flag in flags_of(&name) {
                assert!(script.contains(&format!("{prefix}{flag}")), "{shell} lacks --{flag}");
            }
        }
    }
}

fn bash_completes_subcommands_flags_and_values() {
    let script = r#"
        eval "$("$0" completions bash)"
        COMP_WORDS=(verbline "$@") COMP_CWORD=$#
        _verbline verbline "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
        echo "${COMPREPLY[*]}""#;
    for (typed, offered) in
        [("doc", "doctor"), ("bw --loop", "--loopback"), ("matrix --transport v", "verbs")]
    {
        let outcome = run(Command::new("bash").args(["-c", script, TOOL]).args(typed.split(' ')));
        assert_eq!(outcome.succeeded().stdout, [offered]);
    }
}

fn an_unknown_shell_is_told_the_known_ones() {
    run(&mut tool("completions csh")).failed(2, &["csh", "bash, zsh, fish"]);
    run(&mut tool("completions")).failed(2, &["SHELL"]);
}
