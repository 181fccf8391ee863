//! A setting of Vulkan's loader. It holds for the whole process, so the library must not make it.

use std::env;

/// Mesa adds a layer to every Vulkan program, which asks the desktop for its GPU. Where there is no
/// desktop, that layer prints a line with "error:", although nothing is wrong.
#[allow(unsafe_code)]
pub fn leave_out_the_desktops_choice_of_gpu() {
    let has_a_say = ["XDG_RUNTIME_DIR", "DRI_PRIME", "MESA_VK_DEVICE_SELECT"];
    if cfg!(target_os = "linux") && has_a_say.iter().all(|name| env::var_os(name).is_none()) {
        // SAFETY: no driver has been loaded yet, and our own threads read the environment only
        // through the standard library, which locks it.
        unsafe { env::set_var("NODEVICE_SELECT", "1") };
    }
}
