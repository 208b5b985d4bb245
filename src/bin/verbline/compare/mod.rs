//! `verbline compare`: the change between two saved results, beside its noise.

mod change;
mod conditions;
mod links;
mod saved;
mod sizes;

use std::iter;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use self::change::{COLUMNS, Comparison};
use self::saved::Saved;
use crate::flags::Compare;
use crate::output::{self, csv_line, print, say};

const REGRESSED: u8 = 3;

pub fn run(command: &Compare) -> Result<u8> {
    let (output, outcome) = (&command.output, compare(command));
    if output.json {
        let (rows, differences) = match &outcome {
            Ok((_, comparison, differences)) => (&comparison.rows[..], &differences[..]),
            Err(_) => Default::default(),
        };
        let body = json!({"test": "compare", "label": output.label, "results": rows, "differences": differences});
        output::print_json(body, outcome.as_ref().err())?;
    }
    let (saved, Comparison { rows, columns, table, picture, regressed }, _) = outcome?;
    if output.csv {
        let columns = [&COLUMNS, columns].concat();
        let row = |row: &Value| {
            csv_line(
                iter::once(json!(output.label))
                    .chain(columns.iter().map(|&name| row[name].clone())),
            )
        };
        let lines = iter::once(format!("label,{}", columns.join(","))).chain(rows.iter().map(row));
        print(&lines.collect::<Vec<_>>().join("\n"))?;
    } else if !output.json {
        let [a, b] = saved.each_ref().map(Saved::heading);
        print(&format!("A  {a}\nB  {b}\n\n{table}"))?;
    }
    if let Some(path) = &output.plot {
        output::write_file(path, &picture)?;
    }
    let Some((most, place)) = command.max_regression.zip(regressed) else { return Ok(0) };
    say(format_args!("{} is worse by more than {most}% {place}", saved[1].name));
    Ok(REGRESSED)
}

fn compare(command: &Compare) -> Result<([Saved; 2], Comparison, Vec<conditions::Difference>)> {
    let saved = [Saved::read(&command.before)?, Saved::read(&command.after)?];
    let [a, b] = &saved;
    ensure!(
        a.test == b.test,
        "{} is `{}` and {} is `{}`: compare runs of one test",
        a.name,
        a.test,
        b.name,
        b.test
    );
    let comparison = match a.test.as_str() {
        "matrix" => links::compare(&saved, command),
        _ => sizes::compare(&saved, command),
    }?;
    let differences = conditions::differences(&saved);
    for conditions::Difference { name, before, after } in &differences {
        say(format_args!("note: `{name}` is {before} in {} and {after} in {}", a.name, b.name));
    }
    Ok((saved, comparison, differences))
}
