//! Prepares a device: gains root, creates a folder and pushes the binary. The scripts need only
//! toybox or BusyBox.

use anyhow::{Context, Result, bail, ensure};
use faultscope_host::package::Package;
use faultscope_text::{terminal, units::Bytes};

use super::{
    AGENT_COMMAND, GREETING,
    binary::Binary,
    shell::{ANSWER_TAG, Shell},
};

const ANDROID_FOLDER: &str = "/data/local/tmp";
/// toybox's `id -u` fails for a user who has no name.
const PRINT_UID: &str = "stat -c %u /proc/self/";

/// What goes before and after a command to run it as root.
type Wrapper = (&'static str, &'static str);
const UNWRAPPED: Wrapper = ("", "");
const SUDO: Wrapper = ("sudo -n ", "");
const AOSP_SU: Wrapper = ("su 0 ", "");
const MAGISK_SU: Wrapper = ("su -c \"", "\"");

pub struct Device<'a> {
    shell: &'a mut Shell,
    is_android: bool,
    root: Wrapper,
    /// The shell runs as an app, in that app's folder.
    pub is_app: bool,
}

impl<'a> Device<'a> {
    pub fn detect(shell: &'a mut Shell) -> Result<Self> {
        let is_android = shell.ask(&format!("[ -d {ANDROID_FOLDER} ]; answer $?"))? == "0";
        Ok(Self { shell, is_android, root: UNWRAPPED, is_app: false })
    }

    /// The device's architecture, as `uname -m` prints it.
    pub fn machine(&mut self) -> Result<String> {
        let system = self.shell.ask(r#"answer "$(uname -s) $(uname -m)""#)?;
        let machine = system.strip_prefix("Linux ").map(str::to_owned);
        machine
            .with_context(|| format!("the device runs {system}; faultscope records only on Linux"))
    }

    /// Finds a way to run as root without a password, or else switches to a debuggable app's
    /// identity.
    pub fn gain_access(&mut self, package: Option<&Package>) -> Result<()> {
        // Outside Android, `su` asks for a password and logs the attempt.
        let wrappers: &[Wrapper] =
            if self.is_android { &[UNWRAPPED, AOSP_SU, MAGISK_SU] } else { &[UNWRAPPED, SUDO] };
        for &(before, after) in wrappers {
            if self.shell.prints(&format!("{before}{PRINT_UID}{after}"), "0")? {
                self.root = (before, after);
                return Ok(());
            }
        }
        if let Some(app) = package.map(Package::app)
            && self.shell.prints(&format!("run-as {app} echo allowed"), "allowed")?
        {
            self.shell.ask(&format!("exec run-as {app} sh -c 'echo {ANSWER_TAG}; exec sh'"))?;
            self.is_app = true;
        }
        Ok(())
    }

    /// Sets `$folder`. Root runs the binary in it, so it must not belong to another user.
    fn make_folder(&mut self) -> Result<()> {
        let choose = if self.is_app {
            r#"folder="$PWD/code_cache/faultscope""#.to_owned()
        } else {
            format!(
                r#"if [ -w {ANDROID_FOLDER} ] && cd {ANDROID_FOLDER}; then
                     folder="{ANDROID_FOLDER}/.faultscope-$({PRINT_UID})"
                   elif [ -w "$HOME" ]; then folder="$HOME/.cache/faultscope/remote"
                   else folder="/var/tmp/faultscope-$({PRINT_UID})"; fi"#
            )
        };
        let script = format!(
            r#"{{ {choose}; mkdir -p "$folder" && [ -O "$folder" ] && [ ! -L "$folder" ] &&
                  chmod 700 "$folder"; answer "$? $folder"; }}"#
        );
        match self.shell.ask(&script)?.split_once(' ') {
            Some(("0", _)) => Ok(()),
            failed => bail!(
                "cannot make the private folder {} on the device; remove what is in its place, or \
                 free some space",
                failed.unwrap_or_default().1
            ),
        }
    }

    /// Pushes the binary unless it is there already, and sets `$program`. Its folder is named after
    /// its contents, and the folders of other versions are removed.
    pub fn install(&mut self, binary: &Binary) -> Result<()> {
        self.make_folder()?;
        let (id, size) = (binary.id(), binary.bytes.len());
        let is_whole = |file| format!(r#"[ "$(($(wc -c < "{file}")))" = {size} ]"#);
        let check = format!(
            r#"bin="$folder/bin-{id}"; program="$bin/faultscope"; [ -x "$program" ] && {}; answer $?"#,
            is_whole("$program")
        );
        if self.shell.ask(&check)? == "0" {
            return Ok(());
        }
        terminal::say(format_args!("pushing {} ({})", binary.path.display(), Bytes(size as u64)));
        // After a failure the shell must exit, or it would run the rest of the binary as a script.
        let receive = format!(
            r#"{{ for old in "$folder"/bin-*; do [ "$old" = "$bin" ] || rm -rf "$old"; done
                  draft="$program.$$"; mkdir -p "$bin"; answer ready
                  if head -c {size} > "$draft" && {} && chmod 755 "$draft" &&
                     mv -f "$draft" "$program"; then answer pushed; else rm -f "$draft"; exit 1; fi
               }}"#,
            is_whole("$draft")
        );
        let pushed = self.shell.ask(&receive).and_then(|_| self.shell.send(&binary.bytes));
        pushed
            .map(drop)
            .context("cannot push the binary (check the link, and the device's free space)")
    }

    pub fn start_agent(&mut self, binary: &Binary) -> Result<()> {
        let (before, after) = self.root;
        let program = if self.root == MAGISK_SU { "'$program'" } else { "\"$program\"" };
        let path = binary.path.display();
        let greeting = self.shell.ask(&format!("exec {before}{program} {AGENT_COMMAND}{after}"));
        let greeting = greeting.with_context(|| {
            format!(
                "{path} does not start on the device (use a static one from `cargo xtask dist`)"
            )
        })?;
        ensure!(
            greeting == GREETING,
            "{path} is {greeting} and this is {GREETING}; use one version"
        );
        Ok(())
    }
}
