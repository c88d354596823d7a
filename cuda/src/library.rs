//! The functions of a library that is loaded at run time.

/// Declares `Interface`, with these functions, and `Interface::load`, which gives `None` if the file or one of
/// them is missing.
macro_rules! interface {
    ($($name:ident($($argument:ty),*) -> $result:ty;)+) => {
        #[allow(non_snake_case)]
        pub(super) struct Interface {
            $(pub $name: unsafe extern "C" fn($($argument),*) -> $result,)+
            _library: libloading::Library,
        }

        impl Interface {
            fn load(file: impl AsRef<std::ffi::OsStr>) -> Option<Self> {
                // SAFETY: loading NVIDIA's libraries has no other effect, and these are their headers' signatures.
                unsafe {
                    let library = libloading::Library::new(file.as_ref()).ok()?;
                    Some(Self { $($name: *library.get(stringify!($name)).ok()?,)+ _library: library })
                }
            }
        }
    };
}
pub(crate) use interface;
