#![no_main]

use biloba::io::ReadOptions;
use biloba_fuzz::check;

// The seeds and the dictionary lead it to the reader: a format is told by its content.
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    check(bytes, ReadOptions::new(), ".mtx");
});
