//! With the feature `mumps`, compiles the shim against the installed MUMPS, and links to that.

fn main() {
    println!("cargo::rerun-if-changed=src/comm/mpi/mumps.c");
    #[cfg(feature = "mumps")]
    {
        println!("cargo::rerun-if-env-changed=MUMPS_DIR");
        let mut build = cc::Build::new();
        if let Some(prefix) = std::env::var_os("MUMPS_DIR").map(std::path::PathBuf::from) {
            build.include(prefix.join("include"));
            println!("cargo::rustc-link-search=native={}", prefix.join("lib").display());
        }
        build.file("src/comm/mpi/mumps.c").warnings_into_errors(true).compile("biloba_mumps");
        println!("cargo::rustc-link-lib=dmumps");
        println!("cargo::rustc-link-lib=zmumps");
    }
}
