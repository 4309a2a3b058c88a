// Streams a reply through the C API, with no crate.
// rustc --edition 2021 stream.rs -L "$(pkg-config --variable=libdir dgemma)"
use std::ffi::{c_void, CStr};
use std::io::Write;
use std::os::raw::c_char;
use std::process::ExitCode;
use std::ptr::{null, null_mut};

type Handle = *mut c_void;
type Text = *const c_char;

#[link(name = "dgemma")]
extern "C" {
    fn dgemma_connect(settings: *const c_void, error: *mut Handle) -> Handle;
    fn dgemma_close(client: Handle);
    fn dgemma_error_message(error: Handle) -> Text;
    fn dgemma_error_free(error: Handle);
    fn dgemma_options_new() -> Handle;
    fn dgemma_options_free(options: Handle);
    fn dgemma_put_bool(options: Handle, key: Text, value: bool);
    fn dgemma_put_string(options: Handle, key: Text, string: Text);
    fn dgemma_begin_list(options: Handle, key: Text);
    fn dgemma_begin_map(options: Handle, key: Text);
    fn dgemma_end(options: Handle);
    fn dgemma_get(map: Handle, key: Text) -> Handle;
    fn dgemma_is(value: Handle, string: Text) -> bool;
    fn dgemma_text(value: Handle, length: *mut usize) -> Text;
    fn dgemma_message_free(message: Handle);
    fn dgemma_stream(
        client: Handle,
        method: Text,
        options: Handle,
        handler: unsafe extern "C" fn(Handle, *mut c_void) -> bool,
        context: *mut c_void,
        error: *mut Handle,
    ) -> Handle;
}

macro_rules! c {
    ($text:literal) => {
        concat!($text, "\0").as_ptr().cast()
    };
}

unsafe extern "C" fn print_text(event: Handle, _: *mut c_void) -> bool {
    if !dgemma_is(dgemma_get(event, c!("type")), c!("text")) {
        return true;
    }
    let mut length = 0;
    let text = dgemma_text(dgemma_get(event, c!("text")), &mut length);
    let bytes = std::slice::from_raw_parts(text.cast(), length);
    let mut out = std::io::stdout();
    out.write_all(bytes).and_then(|_| out.flush()).is_ok() // false cancels
}

unsafe fn generate(client: Handle, error: *mut Handle) {
    let options = dgemma_options_new();
    assert!(!options.is_null(), "out of memory");
    dgemma_put_bool(options, c!("stream"), true);
    dgemma_begin_list(options, c!("messages"));
    dgemma_begin_map(options, null());
    dgemma_put_string(options, c!("role"), c!("user"));
    dgemma_put_string(options, c!("content"), c!("Count from 7 to 12"));
    dgemma_end(options);
    dgemma_end(options);
    let result = dgemma_stream(client, c!("generate"), options, print_text, null_mut(), error);
    dgemma_message_free(result);
    dgemma_options_free(options);
}

fn main() -> ExitCode {
    let mut error = null_mut();
    unsafe {
        let client = dgemma_connect(null(), &mut error);
        if !client.is_null() {
            generate(client, &mut error);
        }
        dgemma_close(client);
        if error.is_null() {
            println!();
            return ExitCode::SUCCESS;
        }
        eprintln!("{}", CStr::from_ptr(dgemma_error_message(error)).to_string_lossy());
        dgemma_error_free(error);
    }
    ExitCode::FAILURE
}
