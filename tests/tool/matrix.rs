//! `matrix` on one host. `ci/launchers` runs it under real launchers.

use std::fs;

use crate::launcher::launch;
use crate::process::{Device, Scratch};
use crate::{DeviceTests, tests};

pub const SHM_TESTS: DeviceTests = tests![
    a_matrix_has_each_direction_of_each_pair_in_its_csv_and_its_plot,
    a_matrix_of_one_says_how_to_start_more,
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
