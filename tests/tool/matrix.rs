//! `matrix` on one host. `ci/launchers` runs it under real launchers.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::launcher::launch;
use crate::process::{Device, Scratch, TOOL, number};
use crate::results::compare;
use crate::{DeviceTests, HostTests, tests};

pub const SHM_TESTS: DeviceTests = tests![
    a_matrix_has_each_direction_of_each_pair_in_its_csv_and_its_plot,
    a_matrix_of_one_says_how_to_start_more,
    a_matrix_judges_each_latency_and_can_be_compared,
];
pub const GUEST_TESTS: DeviceTests = tests![each_rail_is_measured_alone];
pub const TESTS: HostTests = tests![
    two_matrices_are_compared_by_host_whatever_the_order_of_ranks,
    a_link_that_died_is_a_regression,
    one_rail_that_got_worse_is_named,
    matrices_that_cannot_be_compared_get_the_cause,
];

fn a_matrix_has_each_direction_of_each_pair_in_its_csv_and_its_plot(device: &Device) {
    let scratch = Scratch::new();
    let mut command = device.tool("matrix -s 64k -D 0.01 --serial --csv --plot a.svg");
    let lines = launch(3, command.current_dir(&scratch.0)).succeeded().stdout;
    let rows: Vec<Vec<_>> = lines.iter().map(|line| line.split(',').collect()).collect();
    let column = |name| {
        let place = rows[0].iter().position(|&heading| heading == name).unwrap();
        rows[1..].iter().map(|row| row[place].trim_matches('"')).collect::<Vec<_>>()
    };
    assert_eq!([column("from").concat(), column("to").concat()], ["001122", "120201"]);
    assert_eq!(column("pattern")[5..], ["pair", "all_to_all", "many_to_one"]);
    assert!(column("mib_per_s").iter().all(|rate| rate.parse::<f64>().unwrap() > 0.0));
    let picture = fs::read_to_string(scratch.0.join("a.svg")).unwrap();
    assert_eq!(picture.matches("<title>").count(), 2 * 6, "{picture}");
}

fn a_matrix_of_one_says_how_to_start_more(device: &Device) {
    assert_eq!(
        device.run("matrix --json").failed(1, &["mpiexec -n", "srun"]).json()["test"],
        "matrix"
    );
}

fn a_matrix_judges_each_latency_and_can_be_compared(device: &Device) {
    let mut command = device.tool("matrix -s 64k -D 0.01 --latency-threshold 1 --json");
    let document = launch(3, &mut command).succeeded().json();
    for link in document["links"].as_array().unwrap() {
        assert_eq!(link["slow_latency"], number(&link["latency_times_typical"]) > 1.0, "{link}");
    }
    let saved = document.to_string();
    let changes = compare(&saved, &saved, "--json --max-regression 0").succeeded().json();
    assert_eq!(changes["results"].as_array().unwrap().len(), 6 + 3 + 2);
}

fn each_rail_is_measured_alone(device: &Device) {
    let _second = crate::guest::second_device();
    // Each rank takes a host name of its own.
    let script = r#"echo "node$PMI_RANK" > /proc/sys/kernel/hostname; exec "$0" "$@""#;
    let mut command = Command::new("unshare");
    command.args(["--uts", "sh", "-ec", script, TOOL]).env_remove("VERBLINE_DEVICE");
    command.args("matrix --transport verbs -s 4k -D 0.01 --json".split(' '));
    let document = launch(2, &mut command).succeeded().json();
    let rails = document["rails"].as_array().unwrap();
    assert!(
        rails.len() == 2 && rails.iter().any(|rail| rail["device"] == device.name()),
        "{document}"
    );
    for rail in rails {
        let links = rail["links"].as_array().unwrap();
        let is_on_it =
            |link: &Value| link["device"] == rail["device"] && number(&link["mib_per_s"]) > 0.0;
        assert!(links.len() == 2 && links.iter().all(is_on_it), "{rail}");
    }
}

/// A matrix with a rank on each of these hosts, whose links have 100 MiB/s and 2 us before `spoil`.
fn matrix(hosts: &str, spoil: impl Fn(&str, &mut Value)) -> String {
    let ranks = || (0..).zip(hosts.chars());
    let mut links = Vec::new();
    for ((from, a), (to, b)) in ranks().flat_map(|from| ranks().map(move |to| (from, to))) {
        let mut link = json!({"from": from, "to": to, "mib_per_s": 100, "noise_percent": 2, "latency_us": 2, "latency_noise_percent": 5});
        spoil(&format!("{a}{b}"), &mut link);
        links.extend((from != to).then_some(link));
    }
    let ranks: Value =
        ranks().map(|(rank, host): (u32, _)| json!({"rank": rank, "host": host})).collect();
    json!({"format": 1, "test": "matrix", "size": 1024, "ranks": ranks, "links": links}).to_string()
}

fn words(lines: &[String]) -> Vec<String> {
    lines.iter().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

fn two_matrices_are_compared_by_host_whatever_the_order_of_ranks() {
    let after = matrix("cab", |ends, link| match ends {
        "ac" => link["mib_per_s"] = json!(40),
        "ba" => link["mib_per_s"] = json!(97),
        "ca" => link["mib_per_s"] = json!(150),
        "bc" | "cb" => link["latency_us"] = json!(581),
        _ => {}
    });
    let scratch = Scratch::new();
    let plot = scratch.0.join("a.svg");
    let flags = format!("--max-regression 10 --plot {}", plot.display());
    let outcome = compare(matrix("abc", |_, _| ()), &after, &flags).failed(3, &["2 of 9 figures"]);
    assert_eq!(
        words(&outcome.stdout[3..]),
        [
            "bandwidth A (MiB/s) B (MiB/s) change noise",
            "0 a to 2 c 100.00 40.00 -60.0% 3.8% REGRESSED",
            "2 c to 0 a 100.00 150.00 +50.0% 4.0% better",
            "6 links: 1 worse, 4 same, 1 better",
            "",
            "latency A (us) B (us) change noise",
            "1 b and 2 c 2.00 581.00 +28950.0% 10.0% REGRESSED",
            "3 pairs: 1 worse, 2 same",
        ]
    );
    let picture = fs::read_to_string(plot).unwrap();
    for tip in ["0 a to 2 c: -60%", "2 c to 0 a: +50%", "1 b to 2 c: ×29", "2 c to 1 b: ×29"] {
        assert!(picture.contains(tip), "no `{tip}` in {picture}");
    }
    let csv = compare(matrix("abc", |_, _| ()), after, "--csv").succeeded().stdout;
    assert!(csv.len() == 10 && csv[2].ends_with(r#""pair",0,"a",2,"c","#), "{csv:#?}");
}

fn a_link_that_died_is_a_regression() {
    let dead = matrix("ab", |ends, link| {
        if ends == "ba" {
            (link["mib_per_s"], link["error"]) = (Value::Null, json!("nothing came"));
        }
    });
    let (whole, dead) =
        (matrix("ab", |_, _| ()), dead.replacen('{', r#"{"error": "1 failed","#, 1));
    let outcome = compare(&whole, &dead, "--max-regression 100").failed(3, &["1 of 3 figures"]);
    assert_eq!(words(&outcome.stdout)[4], "1 b to 0 a 100.00 failed - - REGRESSED");
    let outcome = compare(&dead, &whole, "--max-regression 0").succeeded();
    assert_eq!(words(&outcome.stdout)[4], "1 b to 0 a failed 100.00 - - mended");
}

fn one_rail_that_got_worse_is_named() {
    let with_rail = |rate: u32| {
        let read = |text: String| serde_json::from_str::<Value>(&text).unwrap();
        let mut rail = read(matrix("ab", |ends, link| {
            link["mib_per_s"] = json!(if ends == "ab" { rate } else { 50 })
        }));
        let mut whole = read(matrix("ab", |_, _| ()));
        whole["rails"] = json!([{"device": "mlx5_1", "links": rail["links"].take()}]);
        whole.to_string()
    };
    let outcome =
        compare(with_rail(50), with_rail(25), "--max-regression 5").failed(3, &["1 of 6"]);
    assert_eq!(words(&outcome.stdout)[4], "0 a to 1 b on mlx5_1 50.00 25.00 -50.0% 3.8% REGRESSED");
    compare(with_rail(50), matrix("ab", |_, _| ()), "--max-regression 5")
        .failed(1, &["lacks 2 links, such as a to b on mlx5_1"]);
}

fn matrices_that_cannot_be_compared_get_the_cause() {
    let good = matrix("abc", |_, _| ());
    let unfinished = matrix("abc", |_, link| link["mib_per_s"] = Value::Null);
    for (file, cause) in [
        (matrix("xyz", |_, _| ()), "no link in common"),
        (matrix("ab", |_, _| ()), "lacks rank 2 (c)"),
        (good.replace("1024", "2048"), "the same -s"),
        (good.replace(r#""to":2"#, r#""to":7"#), "link 2 names a rank that is not listed"),
        (
            unfinished.replacen('{', r#"{"error": "lost rank 1","#, 1),
            "its run failed (lost rank 1)",
        ),
        (unfinished, "link 1 has no usable `mib_per_s`"),
    ] {
        compare(&good, file, "--max-regression 5").failed(1, &["b.json", cause]);
    }
}
