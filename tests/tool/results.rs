//! Results to keep: CSV, pictures, and comparing two of them.

use std::fs;

use serde_json::{Value, json};

use crate::process::{Device, Outcome, Scratch, number, run, tool};
use crate::{DeviceTests, HostTests, tests};

pub const SHM_TESTS: DeviceTests = tests![
    csv_has_a_row_for_each_size_and_keeps_a_label_as_text,
    a_plot_has_a_point_for_each_size_and_keeps_a_label_as_text,
    a_plot_that_cannot_be_written_is_refused_before_the_run,
    what_a_run_saves_can_be_compared,
    a_setting_that_changed_between_two_runs_is_named,
];
pub const TESTS: HostTests = tests![
    a_regression_must_pass_both_the_noise_and_the_limit,
    several_runs_in_a_file_give_their_median_and_spread,
    every_difference_in_settings_is_named,
    a_verdict_that_rests_on_no_noise_gets_a_note,
    a_file_that_an_editor_saved_reads_the_same,
    a_file_that_cannot_be_read_gets_its_cause,
];

fn csv_has_a_row_for_each_size_and_keeps_a_label_as_text(device: &Device) {
    let mut command = device.tool("lat --loopback -a -n 2 --csv --verify");
    let lines = run(command.args(["--label", "=1+\"2\"\n"])).succeeded().stdout;
    let cells = |line: &String| line.split(',').map(String::from).collect::<Vec<_>>();
    let rows: Vec<_> = lines.iter().map(cells).collect();
    assert!(rows.len() == 24 && rows.iter().all(|row| row.len() == rows[0].len()), "{lines:#?}");
    let last = |name| rows[23][rows[0].iter().position(|column| column == name).unwrap()].as_str();
    assert_eq!(["label", "size", "messages"].map(last), [r#""'=1+""2"" ""#, "8388608", "4"]);
    assert!(last("median_us").parse::<f64>().unwrap() > 0.0);
}

fn a_plot_has_a_point_for_each_size_and_keeps_a_label_as_text(device: &Device) {
    let scratch = Scratch::new();
    for (test, curves) in [("bw", 2), ("lat", 3)] {
        let mut command = device.tool(&format!("{test} --loopback -a -n 1 --plot a.svg"));
        run(command.args(["--label", "<b>&\x07"]).current_dir(&scratch.0)).succeeded();
        let picture = fs::read_to_string(scratch.0.join("a.svg")).unwrap();
        assert_eq!(picture.matches("<circle").count(), 23 * curves);
        assert!(picture.contains("&lt;b&gt;&amp;"), "{picture}");
        assert!(
            !["<b>", "\x07", "NaN", "inf"].iter().any(|bad| picture.contains(bad)),
            "{picture}"
        );
    }
}

fn a_plot_that_cannot_be_written_is_refused_before_the_run(device: &Device) {
    let outcome = device.run("bw --loopback --plot /no/such/directory/a.svg");
    assert!(outcome.failed(1, &["/no/such/directory/a.svg", "another file"]).stdout.is_empty());
}

pub fn compare(a: impl AsRef<[u8]>, b: impl AsRef<[u8]>, flags: &str) -> Outcome {
    let scratch = Scratch::new();
    fs::write(scratch.0.join("a.json"), a).unwrap();
    fs::write(scratch.0.join("b.json"), b).unwrap();
    run(tool(&format!("compare a.json b.json {flags}")).current_dir(&scratch.0))
}

fn what_a_run_saves_can_be_compared(device: &Device) {
    for test in ["bw -s 8 -n 5000", "lat -n 200", "bw --op put -s 8 -n 5000"] {
        let saved = device.measure(test).to_string();
        let document = compare(&saved, &saved, "--json --max-regression 0").succeeded().json();
        let row = &document["results"][0];
        assert!(row["change_percent"] == 0.0 && number(&row["noise_percent"]) >= 0.0, "{row}");
    }
}

fn a_setting_that_changed_between_two_runs_is_named(device: &Device) {
    let [a, b] = ["8KiB", "16KiB"].map(|limit| {
        let mut command = device.tool("lat --loopback -n 5 --json");
        run(command.env("VERBLINE_EAGER_LIMIT", limit)).succeeded().json().to_string()
    });
    let differences = compare(a, b, "--json").succeeded().json()["differences"].take();
    let difference = |name| json!({"name": name, "before": "\"8KiB\"", "after": "\"16KiB\""});
    let names = ["VERBLINE_EAGER_LIMIT", "VERBLINE_EAGER_LIMIT at the server"];
    assert_eq!(differences, json!(names.map(difference)));
}

/// A run with these figures at 1 MiB, 2 MiB and so on, each with 2% of noise.
fn result(test: &str, figures: &[f64]) -> String {
    let row = |(index, figure): (usize, &f64)| json!({"size": 1 << (20 + index), "messages_per_s": figure, "latency_us": {"median": figure}, "noise_percent": 2});
    let rows: Value = figures.iter().enumerate().map(row).collect();
    format!("{:#}\n", json!({"format": 1, "test": test, "op": "send", "results": rows}))
}

fn verdicts(outcome: &Outcome) -> Vec<&str> {
    outcome.stdout[4..].iter().map(|line| line.rsplit(' ').next().unwrap()).collect()
}

fn a_regression_must_pass_both_the_noise_and_the_limit() {
    let [a, b] = [[100.0; 4], [97.0, 92.0, 80.0, 120.0]];
    let gated = |test, flags| compare(result(test, &a), result(test, &b), flags);
    let outcome = gated("bw", "--max-regression 10").failed(3, &["b.json", "10%", "at 4 MiB"]);
    assert_eq!(verdicts(&outcome), ["same", "worse", "REGRESSED", "better"]);
    let row: Vec<_> = outcome.stdout[6].split_whitespace().collect();
    assert_eq!(row[..5], ["4194304", "400.00", "320.00", "-20.0%", "3.8%"]);
    let outcome = gated("lat", "--max-regression 1%").failed(3, &["at 8 MiB"]);
    assert_eq!(verdicts(&outcome), ["same", "better", "better", "REGRESSED"]);
    gated("bw", "--max-regression 25").succeeded();
    assert_eq!(gated("bw", "--csv").succeeded().stdout.len(), 5);

    let shorter = |flags| compare(result("bw", &a), result("bw", &a[..3]), flags);
    shorter("--max-regression 10").failed(1, &["b.json lacks 8 MiB"]);
    assert!(shorter("").succeeded().stderr[0].contains("only a.json has 8 MiB"));
}

fn several_runs_in_a_file_give_their_median_and_spread() {
    let runs = [90.0, 100.0, 500.0].map(|figure| result("bw", &[figure])).concat();
    let outcome = compare(runs, result("bw", &[88.0]), "--max-regression 5").succeeded();
    let row: Vec<_> = outcome.stdout[4].split_whitespace().collect();
    assert_eq!(row, ["1048576", "100.00", "88.00", "-12.0%", "14.4%", "same"]);
}

fn every_difference_in_settings_is_named() {
    let with = |fields: &str| result("bw", &[100.0]).replacen('{', &format!("{{{fields},"), 1);
    let a = with(r#""mtu": 4096, "iov": 1, "settings": {"stats": "0", "spin_time": "2ms"}"#);
    let b = with(r#""mtu": 1024, "iov": 1.0, "gid": "::1", "settings": {"spin_time": "0s"}"#);
    assert_eq!(
        compare(&a, a.clone() + &b, "").succeeded().stderr,
        [
            r#"verbline: note: `VERBLINE_SPIN_TIME` is "2ms" in a.json and "0s" or "2ms" in b.json"#,
            "verbline: note: `mtu` is 4096 in a.json and 1024 or 4096 in b.json",
        ]
    );
}

fn a_verdict_that_rests_on_no_noise_gets_a_note() {
    let short =
        |figures| result("bw", figures).replace("noise_percent\": 2", "noise_percent\": null");
    let outcome = compare(short(&[100.0, 100.0]), short(&[100.0, 99.0]), "").succeeded();
    assert_eq!(verdicts(&outcome), ["same", "worse"]);
    assert!(outcome.stderr.concat().contains("their noise at 2 MiB, so"), "{outcome:#?}");
}

fn a_file_that_an_editor_saved_reads_the_same() {
    let plain = result("bw", &[100.0, 50.0]);
    let windows = format!("\u{feff}{}", plain.replace('\n', "\r\n"));
    let resaved = [
        windows.clone().into_bytes(),
        format!("[{plain}]").into(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        plain
            .replace(['\n', ' '], "")
            .replace("1048576", "1.048576e6")
            .replace(":1,", ":1.0,")
            .into(),
    ];
    let expected = compare(&plain, &plain, "").succeeded().stdout;
    for file in resaved {
        assert_eq!(compare(&plain, file, "").succeeded().stdout, expected);
    }
}

fn a_file_that_cannot_be_read_gets_its_cause() {
    let good = result("bw", &[100.0]);
    let cases = [
        (String::new(), "it is empty"),
        (good[..40].into(), "ends in the middle"),
        (good.replacen(',', ";", 1), "line 2 column"),
        ("Verbline 0.1.0: bandwidth to".into(), "a table and not JSON"),
        ("label,test".into(), "CSV and not JSON"),
        ("[1, 2]".into(), "not a result of this tool"),
        (good.replace("\"format\": 1", "\"format\": 2"), "format 2"),
        (good.replace("\"format\": 1", "\"format\": \"1\""), "numbers in quotes"),
        (json!({"format": 1, "error": "it broke"}).to_string(), "its run failed (it broke)"),
        (result("doctor", &[]), "result of doctor"),
        (result("matrix", &[]), "runs of one test"),
        (result("bw", &[0.0]), "row 1 has no usable `messages_per_s`"),
        (result("lat", &[1.0]), "runs of one test"),
        (good.replace("1048576", "8"), "no size in common"),
    ];
    for (file, cause) in cases {
        compare(&good, file, "").failed(1, &["b.json", cause]);
    }
    compare(&good, b"\xff\x00\xff", "").failed(1, &["b.json", "UTF-8"]);
    let missing = run(&mut tool("compare no.json no.json --json"));
    assert_eq!(missing.failed(1, &["no.json", "No such file"]).json()["format"], 1);
}
