//! Keeps the daemons out of anyone else's reach: adbd gives a root shell to whoever connects.

use std::{io, process::Command, ptr, thread};

use crate::support::run;

/// Runs `work` on a thread that, like all that it starts, has a loopback network of its own and no
/// USB devices.
pub fn in_private_network(work: impl FnOnce() + Send) {
    let isolated = || {
        // SAFETY: the call takes a plain number.
        let result = unsafe { libc::unshare(libc::CLONE_NEWNET | libc::CLONE_NEWNS) };
        assert_eq!(result, 0, "{}", io::Error::last_os_error());
        let set_up = "mount --make-rprivate / && PATH=$PATH:/usr/sbin:/sbin ip link set lo up &&
                      { [ ! -d /dev/bus/usb ] || mount -t tmpfs none /dev/bus/usb; }";
        run(Command::new("sh").args(["-c", set_up]));
        refuse_vsock();
        work();
    };
    thread::scope(|scope| scope.spawn(isolated).join().unwrap());
}

/// adbd also listens on vsock, which a network namespace does not confine.
fn refuse_vsock() {
    const LOAD: u32 = libc::BPF_LD | libc::BPF_W | libc::BPF_ABS;
    const SKIP_UNLESS_EQUAL: u32 = libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K;
    let step =
        |code: u32, k, skipped| libc::sock_filter { code: code as u16, jt: 0, jf: skipped, k };
    let mut steps = [
        step(LOAD, std::mem::offset_of!(libc::seccomp_data, nr) as u32, 0),
        step(SKIP_UNLESS_EQUAL, libc::SYS_socket as u32, 3),
        step(LOAD, std::mem::offset_of!(libc::seccomp_data, args) as u32, 0),
        step(SKIP_UNLESS_EQUAL, libc::AF_VSOCK as u32, 1),
        step(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EAFNOSUPPORT as u32, 0),
        step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
    // SAFETY: `filter` describes `steps`, which the kernel copies.
    let result = unsafe { libc::prctl(libc::PR_SET_SECCOMP, mode, ptr::from_ref(&filter)) };
    assert_eq!(result, 0, "{}", io::Error::last_os_error());
    // SAFETY: the call takes plain numbers.
    assert_eq!(unsafe { libc::socket(libc::AF_VSOCK, libc::SOCK_STREAM, 0) }, -1);
}
