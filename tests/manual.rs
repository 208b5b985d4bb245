//! The manual agrees with the repository: its links resolve, and what it quotes exists.

use std::fs;
use std::path::{Path, PathBuf};

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn read(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

/// The files below `directory` that have this extension, leaving out what cargo builds.
fn files(directory: &Path, extension: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let expand = |path: PathBuf| match path.is_dir() && !path.ends_with("target") {
        true => files(&path, extension),
        false => Vec::from_iter(path.extension().is_some_and(|e| e == extension).then_some(path)),
    };
    paths.flat_map(expand).collect()
}

fn pages() -> Vec<PathBuf> {
    let readmes = ["README.md", "CHANGELOG.md", "ffi/README.md"].map(|name| root().join(name));
    [files(&root().join("docs"), "md"), readmes.into()].concat()
}

fn code() -> String {
    files(&root().join("src"), "rs").iter().map(|path| read(path)).collect()
}

/// A page without its fenced blocks.
fn prose(page: &Path) -> String {
    read(page).split("```").step_by(2).collect()
}

fn spans(text: &str) -> impl Iterator<Item = &str> {
    text.split('`').skip(1).step_by(2)
}

fn links(page: &Path) -> Vec<String> {
    let text: String = prose(page).split('`').step_by(2).collect();
    let targets = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
    targets.filter(|target| !target.contains("://")).map(String::from).collect()
}

/// The anchors that GitHub gives a page's headings.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.chars().filter(|&letter| letter.is_alphanumeric() || "-_".contains(letter)).collect()
    };
    prose(page).lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

/// Fails with every item that does not hold, and if there is none to check.
#[track_caller]
fn assert_all(complaint: &str, items: impl IntoIterator<Item = (String, bool)>) {
    let (good, bad): (Vec<_>, Vec<_>) = items.into_iter().partition(|&(_, holds)| holds);
    let bad: Vec<_> = bad.into_iter().map(|(item, _)| item).collect();
    assert!(bad.is_empty(), "{complaint}:\n{}", bad.join("\n"));
    assert!(!good.is_empty(), "nothing was checked");
}

#[test]
fn every_link_and_anchor_resolves() {
    let check = |page: &Path, link: String| {
        let (file, anchor) = link.split_once('#').unwrap_or((&link, ""));
        let target = if file.is_empty() { page.into() } else { page.with_file_name(file) };
        let resolves =
            target.exists() && (anchor.is_empty() || anchors(&target).contains(&anchor.into()));
        (format!("{}: {link}", page.display()), resolves)
    };
    let pages = pages();
    let checks = pages.iter().flat_map(|page| links(page).into_iter().map(|to| check(page, to)));
    assert_all("these links lead nowhere", checks);
}

#[test]
fn the_readme_lists_every_page() {
    let readme = read(&root().join("README.md"));
    let check = |page: PathBuf| {
        let name = page.strip_prefix(root()).unwrap().display().to_string();
        let listed = readme.contains(&format!("]({name}) | "));
        (name, listed)
    };
    let pages = files(&root().join("docs"), "md");
    assert_all("the README's table lacks these pages", pages.into_iter().map(check));
}

#[test]
fn troubleshooting_quotes_what_the_code_says() {
    let (page, code) = (prose(&root().join("docs/troubleshooting.md")), code());
    let symptoms = page.lines().filter_map(|line| line.strip_prefix("| ")?.split(" | ").next());
    let quotes = symptoms.flat_map(spans).filter(|quote| !quote.starts_with("VERBLINE_"));
    // The parts of a quote must come in order, on one line.
    let is_on = |line: &str, quote: &str| {
        quote.split('…').try_fold(line, |rest, part| Some(rest.split_once(part)?.1)).is_some()
    };
    let check = |quote: &str| (quote.into(), code.lines().any(|line| is_on(line, quote)));
    assert_all(
        "docs/troubleshooting.md quotes these, and src does not say them",
        quotes.map(check),
    );
}
