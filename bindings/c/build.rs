//! Names the shared library as programs will ask for it.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let argument = match std::env::var("CARGO_CFG_TARGET_OS").as_deref() {
        // The pool's threads last as long as the process, so their code must not be unloaded.
        Ok("linux") => "-Wl,-soname,libhtscope.so.1,-z,nodelete",
        Ok("macos") => "-Wl,-install_name,@rpath/libhtscope.1.dylib",
        _ => return,
    };
    println!("cargo::rustc-cdylib-link-arg={argument}");
}
