//! Imports point down: no two files of a crate import each other, directly or through others.
//!
//! Declaring a module and re-exporting from it import nothing. A name that comes through a
//! re-export is imported from the file that defines it. A file's unit tests may import anything.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// Each is in the directory of a crate's root. `**` takes the folders below it too.
const CHECKED: &[&str] =
    &["ffi/provider/src/**/*.rs", "ffi/pml/src/*.rs", "src/bin/verbline/**/*.rs", "src/*.rs"];

/// A path from the crate's root.
type Name = Vec<String>;

#[derive(Default)]
struct Module {
    file: String,
    imports: Vec<Name>,
    reexports: Vec<Name>,
}

/// Reads the modules in `directory`, which is that of the module `parent`, and below it.
fn read(directory: &Path, parent: &[String], into: &mut BTreeMap<Name, Module>) {
    for path in fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()) {
        let stem = path.file_stem().unwrap().to_str().unwrap();
        let is_parent = ["mod", "lib", "main"].contains(&stem);
        let name = [parent, &Vec::from_iter((!is_parent).then(|| stem.into()))].concat();
        if path.is_dir() {
            read(&path, &name, into);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let file = path.strip_prefix(env!("CARGO_MANIFEST_DIR")).unwrap().display().to_string();
            let module = Module { file, ..parse(&fs::read_to_string(&path).unwrap(), &name) };
            into.insert(name, module);
        }
    }
}

/// Finds the paths that lead into the crate, in `use` items and in code alike.
fn parse(text: &str, name: &[String]) -> Module {
    let code = text.split("\nmod tests {").next().unwrap().lines();
    let code = code.flat_map(|line| line.split("//").next()).collect::<Vec<_>>().join(" ");
    let space = |letter: char| match letter.is_alphanumeric() || "_:".contains(letter) {
        true => letter.to_string(),
        false => format!(" {letter} "),
    };
    let spaced = code.chars().map(space).collect::<String>().replace("::", " :: ");
    let tokens: Vec<_> = spaced.split_whitespace().collect();
    let children: Vec<_> = tokens.windows(2).filter(|it| it[0] == "mod").map(|it| it[1]).collect();
    let mut module = Module::default();
    for at in 0..tokens.len() {
        let (before, mut rest) = tokens.split_at(at);
        let is_local = ["crate", "super", "self"].contains(&rest[0]) || children.contains(&rest[0]);
        if is_local && rest.get(1) == Some(&"::") && before.last() != Some(&"::") {
            let into = match before {
                [.., "pub" | ")", "use"] => &mut module.reexports,
                _ => &mut module.imports,
            };
            expand(&mut rest, name.into(), into);
        }
    }
    module
}

/// Takes one path off `tokens`, and lists the name that it stands for, or each one in its braces.
fn expand(tokens: &mut &[&str], mut name: Name, into: &mut Vec<Name>) {
    while let Some(&token) = tokens.split_off_first() {
        match token {
            "{" => {
                while tokens[0] != "}" {
                    expand(tokens, name.clone(), into);
                    while ![",", "}"].contains(&tokens[0]) {
                        tokens.split_off_first();
                    }
                    *tokens = tokens.strip_prefix(&[","]).unwrap_or(tokens);
                }
                tokens.split_off_first();
                return;
            }
            "crate" => name.clear(),
            "super" => drop(name.pop()),
            "self" | "*" => {}
            segment => name.push(segment.into()),
        }
        let Some(rest) = tokens.strip_prefix(&["::"]) else { break };
        *tokens = rest;
    }
    into.push(name);
}

/// The files that define `name`. A whole module stands for all that it re-exports too.
fn definers<'a>(modules: &'a BTreeMap<Name, Module>, name: &[String]) -> Vec<&'a str> {
    let depth = (0..=name.len()).rfind(|&depth| modules.contains_key(&name[..depth])).unwrap();
    let (module, item) = (&modules[&name[..depth]], name.get(depth));
    let sources = module.reexports.iter().filter(|it| item.is_none() || it.last() == item);
    // A re-export from an inline module leads back to this file.
    let sources = sources.filter(|&source| source != name);
    let mut files: Vec<_> = sources.flat_map(|source| definers(modules, source)).collect();
    if files.is_empty() || item.is_none() {
        files.push(&module.file);
    }
    files
}

/// The shortest chain of imports that leads from `start` back to it.
fn circle<'a>(imports: &BTreeMap<&str, Vec<&'a str>>, start: &'a str) -> Option<Vec<&'a str>> {
    let (mut chains, mut seen) = (vec![vec![start]], BTreeSet::new());
    while !chains.is_empty() {
        let chain = chains.remove(0);
        let last = *chain.last()?;
        for &next in imports.get(last).into_iter().flatten().filter(|&&next| next != last) {
            if next == start {
                return Some([chain, vec![start]].concat());
            }
            chains.extend(seen.insert(next).then(|| [&chain[..], &[next]].concat()));
        }
    }
    None
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let mut complaints = Vec::new();
    for pattern in CHECKED {
        let (directory, mut modules) = (pattern.split("/*").next().unwrap(), BTreeMap::new());
        read(&Path::new(env!("CARGO_MANIFEST_DIR")).join(directory), &[], &mut modules);
        let mut imports = BTreeMap::new();
        for Module { file, imports: names, .. } in modules.values() {
            if pattern.contains("**") || Path::new(file).parent() == Some(directory.as_ref()) {
                let files = names.iter().flat_map(|name| definers(&modules, name));
                imports.insert(file.as_str(), files.collect::<Vec<_>>());
            }
        }
        assert!(imports.values().any(|files| !files.is_empty()), "{pattern} imports nothing");
        let circles: Vec<_> = imports.keys().filter_map(|file| circle(&imports, file)).collect();
        complaints.extend(circles.iter().min_by_key(|circle| circle.len()).map(|shortest| {
            format!("{} files are in circles, such as {}", circles.len(), shortest.join(" -> "))
        }));
    }
    assert!(complaints.is_empty(), "{}", complaints.join("\n"));
}
