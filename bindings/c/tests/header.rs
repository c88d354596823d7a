//! The header is generated, and kept in the repository so that using it needs no generator.

#[test]
fn the_header_is_current() {
    let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
    let config = cbindgen::Config::from_file(folder.join("cbindgen.toml")).unwrap();
    let header = cbindgen::Builder::new().with_config(config).with_src(folder.join("src/lib.rs"));
    let has_changed = header.generate().unwrap().write_to_file(folder.join("include/biloba.h"));
    assert!(!has_changed, "include/biloba.h was out of date, and has been written anew");
}
