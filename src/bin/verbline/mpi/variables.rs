//! The variables that make MPICH and Open MPI take Verbline, and leave them no other network.

use std::env;
use std::ffi::OsString;

pub type Variable = (&'static str, OsString);

/// Both MPIs' variables are always set, since a script can hide which one will run.
///
/// MPICH keeps its own shared memory within a host. `MPIR_CVAR_NOLOCAL` would end that, but it also
/// makes each rank a node of its own, which a program can see. So that choice is the user's.
const SELECTION: &[(&str, &str)] = &[
    ("FI_PROVIDER", "verbline"),
    ("MPIR_CVAR_CH4_NETMOD", "ofi"),
    // Our PML outranks `ob1` if it can run. The other way to libfabric, `mtl/ofi`, loses the data of
    // a matched receive into a derived datatype.
    ("OMPI_MCA_pml", "ob1,verbline"),
    // `btl/ofi` then carries the messages of `ob1`, as well as one-sided calls.
    ("OMPI_MCA_btl_ofi_mode", "2"),
    // Its reads would put all of a truncated message into the receive's buffer, and past its end.
    ("OMPI_MCA_pml_ob1_max_rdma_per_request", "0"),
    // One-sided calls and some collectives have transports of their own. These lists exclude,
    // because to include a component that was not built is an error.
    ("OMPI_MCA_btl", "^tcp,sm,vader,smcuda,openib,uct,usnic,ugni,portals4"),
    ("OMPI_MCA_osc", "^ucx,portals4"),
    // Version 4.1 then sends one-sided calls as messages. Its compare-and-swap on libfabric crashes.
    ("OMPI_MCA_osc_rdma_priority", "5"),
    // Version 5.0 would post atomics without asking whether the provider has them.
    ("OMPI_MCA_osc_rdma_acc_use_amo", "0"),
    ("OMPI_MCA_coll_hcoll_enable", "0"),
    ("OMPI_MCA_coll_ucc_enable", "0"),
];

/// These can undo the selection, and need no value unless they have one already.
const UNDOING: &[(&str, &str)] = &[
    ("HYDRA_ENV", "all"),
    ("SLURM_EXPORT_ENV", "ALL"),
    ("OMPI_MCA_btl_ofi_provider_include", "verbline"),
    ("OMPI_MCA_opal_common_ofi_provider_include", "verbline"),
];

/// Open MPI passes only its own variables to other hosts, and those that these list. The first is
/// 4.1's, whose documented `mca_base_env_list` would make the user's `-x` flags an error.
const FORWARD_BY_NAME: &str = "OMPI_MCA_mca_base_env_list_internal";
const FORWARD_BY_PATTERN: &str = "PMIX_MCA_pmdl_ompi_include_envars";

/// An MPICH that has only UCX ignores the selection. With no transport it fails, and UCX names this.
const NO_UCX: (&str, &str) = ("UCX_TLS", "this_MPI_cannot_use_Verbline");

pub const PROVIDER_PATH: &str = "FI_PROVIDER_PATH";
/// The long name of `mca_base_component_path`. PMIx would take the short one for its own.
pub const COMPONENT_PATH: &str = "OMPI_MCA_opal_mca_base_component_path";

/// Everything to set. A program may use UCX for itself, so that stays if its MPI has been checked.
pub fn choose(
    provider_path: OsString,
    component_path: Option<OsString>,
    mpi_is_checked: bool,
) -> Vec<Variable> {
    let undoing = UNDOING.iter().filter(|(name, _)| env::var_os(name).is_some());
    let settle = |&(name, ours): &(&'static str, &str)| {
        let theirs = env::var(name).ok().filter(|theirs| !conflicts(name, theirs));
        (name, theirs.as_deref().unwrap_or(ours).into())
    };
    let mut variables: Vec<Variable> = SELECTION.iter().chain(undoing).map(settle).collect();

    let inherited = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    let inherited: Vec<_> =
        inherited.filter(|name| name.starts_with("FI_") || name.starts_with("VERBLINE_")).collect();
    let names =
        ["FI_PROVIDER", PROVIDER_PATH].into_iter().chain(inherited.iter().map(AsRef::as_ref));
    variables.extend([
        (PROVIDER_PATH, provider_path),
        extend_list(FORWARD_BY_NAME, ";", names),
        extend_list(FORWARD_BY_PATTERN, ",", ["OMPI_*", "OPAL_*", "FI_*", "VERBLINE_*"]),
    ]);
    match component_path {
        Some(path) => variables.push((COMPONENT_PATH, path)),
        // To name a component that is missing is an error.
        None => variables
            .iter_mut()
            .filter(|it| it.0 == "OMPI_MCA_pml")
            .for_each(|it| it.1 = "ob1".into()),
    }
    variables.extend((!mpi_is_checked).then(|| (NO_UCX.0, NO_UCX.1.into())));
    variables
}

/// The list in the variable `name`, with those of `more` that it lacks.
fn extend_list<'a>(
    name: &'static str,
    separator: &str,
    more: impl IntoIterator<Item = &'a str>,
) -> Variable {
    let present = env::var(name).unwrap_or_default();
    let mut list: Vec<&str> = present.split(separator).filter(|item| !item.is_empty()).collect();
    for item in more {
        if !list.contains(&item) {
            list.push(item);
        }
    }
    (name, list.join(separator).into())
}

/// Whether a rank with this value in this variable could miss Verbline, or its PML.
pub fn conflicts(name: &str, value: &str) -> bool {
    let is_among = |allowed: &[&str]| value.split(',').all(|item| allowed.contains(&item));
    match SELECTION.iter().chain(UNDOING).find(|(known, _)| *known == name) {
        None => false,
        Some((_, ours)) if value == *ours => false,
        Some(("OMPI_MCA_pml", _)) => value != "verbline",
        Some(("OMPI_MCA_btl", _)) => !is_among(&["self", "ofi"]),
        Some(("OMPI_MCA_osc", _)) => !is_among(&["sm", "rdma", "pt2pt"]),
        Some(_) => true,
    }
}

/// The user's variables that `variables` overrule, each as `NAME=VALUE`.
pub fn overruled(variables: &[Variable]) -> Vec<String> {
    let describe = |(name, ours): &Variable| {
        let theirs = env::var_os(name).filter(|theirs| !theirs.is_empty() && theirs != ours)?;
        let theirs = theirs.to_string_lossy();
        (*name == NO_UCX.0 || conflicts(name, &theirs)).then(|| format!("{name}={theirs}"))
    };
    variables.iter().filter_map(describe).collect()
}
