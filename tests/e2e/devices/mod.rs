//! Stand-ins for a board and a phone: real daemons, in namespaces that end with the test.

mod isolation;
mod perfetto;

use std::{
    env, fs,
    net::TcpStream,
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    process::{Child, Command},
};

use crate::{engines::cached, support::*};
use perfetto::Perfetto;

/// Free, since the network is the test's own.
const PORT: u16 = 6000;
const LOG: &str = "daemons.log";
pub const SERIAL: &str = "127.0.0.1:6000";
/// The uid of the board's login, as `board.sh` sets it.
pub const BOARD_UID: &str = "4242";

#[derive(Clone, Copy)]
pub enum Kind {
    /// sshd, with a login that has tcsh and may use sudo.
    Board,
    /// adbd on a root with toybox and mksh. The string is `phone.sh`'s `$ACCESS`.
    Phone(&'static str),
}

pub struct Device {
    /// The host's working folder.
    pub scratch: Scratch,
    /// Where the device's commands start, as the test sees it.
    pub folder: PathBuf,
    /// On a phone whose access is `perfetto`.
    pub perfetto: Option<Perfetto>,
    kind: Kind,
    daemons: Vec<Child>,
}

/// The device's folder holds `known-access` and a `model` of 16 MiB.
pub fn with_device(kind: Kind, test: impl FnOnce(&Device) + Send) {
    isolation::in_private_network(|| test(&Device::start(kind)));
}

fn log(scratch: &Scratch) -> fs::File {
    fs::File::options().create(true).append(true).open(scratch.path(LOG)).unwrap()
}

impl Device {
    fn start(kind: Kind) -> Self {
        let scratch = Scratch::new();
        let (folder, script, access) = match kind {
            Kind::Board => ("the user's home", include_str!("board.sh"), ""),
            Kind::Phone(access) => ("root/data/local/tmp", include_str!("phone.sh"), access),
        };
        let folder = scratch.path(folder);
        fs::create_dir_all(&folder).unwrap();
        write_gguf(&folder.join("model"), 16);
        fs::copy(program("known-access"), folder.join("known-access")).unwrap();
        let perfetto =
            (access == "perfetto").then(|| Perfetto::start(&scratch.path("root"), &log(&scratch)));
        let mut device = Self { scratch, folder, perfetto, kind, daemons: Vec::new() };
        device.write_clients();

        let mut daemon = device.scratch.command("unshare");
        daemon.args(["--mount", "sh", "-euc", script]).env_clear();
        daemon.env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin").env("PORT", PORT.to_string());
        daemon.env("TOOLS", cached("device")).env("ADB", cached("adb")).env("ACCESS", access);
        daemon.envs(device.perfetto.as_ref().map(|_| ("PERFETTO", cached("perfetto"))));
        device.serve(daemon.env("FOLDER", &device.folder), PORT);
        if let Kind::Phone(_) = kind {
            device.serve(&mut device.shell("exec adb server nodaemon"), 5037);
            device.reconnect();
        }
        device
    }

    fn serve(&mut self, daemon: &mut Command, port: u16) {
        self.daemons.push(daemon.stderr(log(&self.scratch)).spawn().unwrap());
        let daemon = self.daemons.last_mut().unwrap();
        wait_until("the daemon listens", || {
            assert_eq!(daemon.try_wait().unwrap(), None, "the daemon ended");
            TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
    }

    /// Wrappers that isolate the real ssh and adb from the user's settings, keys and USB devices.
    fn write_clients(&self) {
        let (tools, adb, arch) = (cached("device"), cached("adb"), env::consts::ARCH);
        let (tools, adb) = (tools.display(), adb.display());
        let ssh = format!(
            "exec /usr/bin/ssh -F none -i key -oIdentitiesOnly=yes -oBatchMode=yes -oLogLevel=error \
             -oUserKnownHostsFile=known_hosts -oUser=tester -p {PORT} \"$@\""
        );
        let adb = format!(
            "export ADB_MDNS=0 ADB_EMU=0 ADB_USB=0
             export LD_LIBRARY_PATH='{adb}/usr/lib/{arch}-linux-gnu/android:{tools}/usr/lib/{arch}-linux-gnu'
             exec '{adb}/usr/lib/android-sdk/platform-tools/adb' \"$@\""
        );
        fs::create_dir(self.scratch.path("clients")).unwrap();
        for (name, script) in [("ssh", ssh), ("adb", adb)] {
            let path = self.scratch.path("clients").join(name);
            fs::write(&path, format!("#!/bin/sh\n{script}\n")).unwrap();
            fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
        }
    }

    /// On the host, with the clients on its PATH.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = self.scratch.command(program);
        let path = format!("{}:/usr/bin:/bin", self.scratch.path("clients").display());
        command.env_clear().env("PATH", path);
        command.env("HOME", self.scratch.path("")).env("TMPDIR", self.scratch.path(""));
        command
    }

    pub fn shell(&self, line: &str) -> Command {
        let mut shell = self.command("sh");
        shell.args(["-c", line]);
        shell
    }

    fn linked(&self, subcommand: &str) -> Command {
        let link = match self.kind {
            Kind::Board => ["--ssh", "127.0.0.1"],
            Kind::Phone(_) => ["--adb", SERIAL],
        };
        let mut command = self.command(program("faultscope"));
        command.args(words(subcommand)).args(link);
        command
    }

    /// `faultscope trace` for this device, with no binary named.
    pub fn bare_tracer(&self) -> Command {
        self.linked("trace --json run.json")
    }

    pub fn faultscope(&self, subcommand: &str) -> Command {
        let mut command = self.linked(subcommand);
        command.arg("--device-binary").arg(program("faultscope"));
        command
    }

    pub fn tracer(&self, arguments: &str) -> Command {
        let mut tracer = self.faultscope("trace --json run.json");
        tracer.args(words(arguments));
        tracer
    }

    pub fn drop_link(&self, tracer: &Child) {
        match self.kind {
            Kind::Board => {
                let mut pids = fs::read_dir("/proc")
                    .unwrap()
                    .flatten()
                    .filter_map(|entry| entry.file_name().to_str()?.parse().ok());
                let ssh =
                    pids.find(|&pid| status_field(pid, "PPid") == Some(tracer.id().to_string()));
                signal(ssh.unwrap(), libc::SIGKILL);
            }
            Kind::Phone(_) => run(&mut self.shell(&format!("adb disconnect {SERIAL}"))),
        }
    }

    pub fn reconnect(&self) {
        if let Kind::Phone(_) = self.kind {
            run(&mut self.shell(&format!("adb connect {SERIAL} && timeout 60 adb wait-for-device")));
        }
    }

    /// How many trace files are on the device.
    pub fn traces(&self) -> usize {
        let mut find = Command::new("find");
        let found = find
            .arg(self.scratch.path(""))
            .args(words("-mindepth 2 -name *.trace"))
            .output()
            .unwrap();
        text(&found.stdout).lines().count()
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        for daemon in &mut self.daemons {
            let _ = daemon.kill();
            let _ = daemon.wait();
        }
        // Shown when the test fails.
        println!("{}", text(&fs::read(self.scratch.path(LOG)).unwrap_or_default()));
    }
}
