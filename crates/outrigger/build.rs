//! The build script of each crate that links both `outrigger-query` and `outrigger-store`.
//!
//! `pg_query` and RocksDB's `lz4-sys` each bundle xxHash under the same symbol names, and some link
//! orders extract both copies. The linker may keep either, since neither is called: only LZ4's
//! frame format and `pg_query`'s fingerprints use them. RocksDB's own copy has the prefix
//! `ROCKSDB_`.

fn main() {
    println!("cargo::rerun-if-changed=../outrigger/build.rs");
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "linux") {
        println!("cargo::rustc-link-arg=-Wl,--allow-multiple-definition");
    }
}
