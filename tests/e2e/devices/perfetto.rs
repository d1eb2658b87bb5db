//! Perfetto's real daemons. They record in a private ftrace instance, bind-mounted over tracefs,
//! so the machine's own tracing is left alone.

use std::{
    env, fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Child, Command},
};

use crate::{engines::cached, support::*};

const TRACEFS: &str = "/sys/kernel/tracing";

pub struct Perfetto {
    instance: PathBuf,
    daemons: Vec<Child>,
}

impl Perfetto {
    /// The caller has a mount namespace of its own. `root` is the phone's.
    pub fn start(root: &Path, log: &fs::File) -> Self {
        let instances = Path::new(TRACEFS).join("instances");
        if !instances.exists() {
            run(Command::new("mount").args(["-t", "tracefs", "tracefs", TRACEFS]));
        }
        // The scratch folder's name is unique.
        let instance = instances.join(root.parent().unwrap().file_name().unwrap());
        fs::create_dir(&instance).unwrap();
        let mut perfetto = Self { instance, daemons: Vec::new() };
        let sockets = root.join("run/perfetto");
        fs::create_dir_all(&sockets).unwrap();
        let consumer = sockets.join("traced-consumer.sock");
        perfetto.serve("traced", &sockets, log);
        wait_until("traced listens", || consumer.exists());
        fs::set_permissions(consumer, fs::Permissions::from_mode(0o666)).unwrap();
        perfetto.serve("traced_probes", &sockets, log);
        wait_until("traced_probes offers ftrace", || {
            let found = perfetto.command("bin/perfetto", &sockets).arg("--query").output();
            text(&found.unwrap().stdout).contains("linux.ftrace")
        });
        perfetto
    }

    fn serve(&mut self, name: &str, sockets: &Path, log: &fs::File) {
        let mut daemon = self.command(&format!("sbin/{name}"), sockets);
        self.daemons.push(daemon.stderr(log.try_clone().unwrap()).spawn().unwrap());
    }

    /// The package is from a newer Debian, and runs on that release's C library.
    fn command(&self, program: &str, sockets: &Path) -> Command {
        let script = format!(
            r#"mount --bind "$INSTANCE" {TRACEFS}
            [ ! -d /sys/kernel/debug ] || mount -t tmpfs none /sys/kernel/debug
            exec "$LIB"/ld-linux-*.so.? --library-path "$LIB:$LIB/../perfetto" "$0" "$@""#
        );
        let (usr, arch) = (cached("perfetto").join("usr"), env::consts::ARCH);
        let mut command = Command::new("unshare");
        command.args(["--mount", "sh", "-euc", &script]).arg(usr.join(program));
        command
            .env("INSTANCE", &self.instance)
            .env("LIB", usr.join(format!("lib/{arch}-linux-gnu")));
        command.env("PERFETTO_PRODUCER_SOCK_NAME", sockets.join("traced-producer.sock"));
        command.env("PERFETTO_CONSUMER_SOCK_NAME", sockets.join("traced-consumer.sock"));
        command
    }

    /// Writes what `ATrace_beginSection` would.
    pub fn begin_section(&self, pid: u32, name: &str) {
        let marker = fs::File::options().write(true).open(self.instance.join("trace_marker"));
        std::io::Write::write_all(&mut marker.unwrap(), format!("B|{pid}|{name}").as_bytes())
            .unwrap();
    }

    pub fn is_recording(&self) -> bool {
        let switch = self.instance.join("events/filemap/mm_filemap_add_to_page_cache/enable");
        fs::read_to_string(switch).unwrap().starts_with('1')
    }

    /// The pid of `traced`, which writes the capture.
    pub fn service_pid(&self) -> u32 {
        self.daemons[0].id()
    }
}

impl Drop for Perfetto {
    fn drop(&mut self) {
        for daemon in self.daemons.iter_mut().rev() {
            let _ = daemon.kill();
            let _ = daemon.wait();
        }
        let removed = fs::remove_dir(&self.instance);
        assert!(removed.is_ok() || std::thread::panicking(), "{:?}: {removed:?}", self.instance);
    }
}
