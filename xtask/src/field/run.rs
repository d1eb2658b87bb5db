//! Traces one row's engine, and sends a server its requests.

use std::{
    fs::File,
    net::TcpListener,
    path::Path,
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use xshell::{Shell, cmd};

use super::{
    resident::ResidentWatch,
    row::{Driver, Row, User, long_prompt},
};
use crate::workbench::Workbench;

pub const TRACE: &str = "run.trace";
const MODEL: &str = "smollm2-135m-q8_0.gguf";
const START_TIMEOUT: Duration = Duration::from_secs(120);
/// Long enough for the second request to come while the first is being answered.
const GENERATED_TOKENS: u32 = 48;
const SECOND_REQUEST_AFTER: Duration = Duration::from_millis(300);
/// An ordinary user may be unable to read the cache, so the engine is bind-mounted into the folder.
const WITH_ENGINE: &str =
    r#"mount --bind "$0" engine && PATH="$PWD/engine/bin:$PWD/bin:$PATH" exec "$@""#;
/// With one thread, the sampling between passes, which ollama does not time, is under 5% of a token.
const OLLAMA_OPTIONS: &str = r#""num_predict":48,"temperature":0,"num_thread":1,"num_ctx":512"#;
const SPINNERS_PER_CPU: usize = 2;
const PAUSE: Duration = Duration::from_secs(2);
const IDLE_TIME: Duration = Duration::from_secs(3);
const AS_NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups";

#[derive(Default)]
pub struct Printed {
    pub stdout: String,
    pub stderr: String,
    pub responses: Vec<Value>,
    /// For a row that checks memory.
    pub resident_bytes: Option<u64>,
}

/// One run of an engine, in the workbench's folder.
pub struct FieldRun<'a> {
    workbench: &'a Workbench,
    row: &'a Row,
    prefix: &'a Path,
    port: u16,
}

/// A process that gets SIGTERM when dropped.
struct Background(Child);

impl<'a> FieldRun<'a> {
    pub fn new(workbench: &'a Workbench, row: &'a Row, prefix: &'a Path) -> Result<Self> {
        let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
        Ok(Self { workbench, row, prefix, port })
    }

    /// Leaves the trace in the workbench.
    pub fn trace(&self, more_options: &str) -> Result<Printed> {
        let command = self.row.command.replace("{port}", &self.port.to_string());
        let sh = Shell::new()?;
        sh.change_dir(self.workbench.path(""));
        command
            .split(' ')
            .chain([MODEL])
            .try_for_each(|word| self.workbench.copy_if_model(word))?;
        self.workbench.cache_models(&command)?;
        // The kernel shows what is cached only to a file's owner.
        cmd!(sh, "chown -R 65534:65534 .").quiet().run()?;
        if self.row.command.starts_with("ollama") {
            self.give_ollama_its_model(&sh)?;
        }
        sh.remove_path(TRACE)?;
        let options = &self.row.options;
        let line =
            format!("faultscope trace --quiet -o {TRACE} {options} {more_options} -- {command}");
        let _crowd = matches!(self.row.driver, Driver::Crowded).then(crowd).transpose()?;
        let mut tracer = Background(self.command(&line)?.spawn()?);
        let watch = self.row.checks_memory.then(|| ResidentWatch::start(tracer.0.id()));
        let responses = match self.row.driver {
            Driver::None | Driver::Crowded => {
                ensure!(tracer.0.wait()?.success(), "it failed:\n{}", sh.read_file("stderr")?);
                Vec::new()
            }
            Driver::Killed => {
                ensure!(!tracer.0.wait()?.success(), "it was not killed");
                Vec::new()
            }
            Driver::LlamaSeries { count, are_alike, answer_tokens } => {
                let ask = |number| {
                    complete(
                        self.port,
                        &numbered_prompt(if are_alike { 0 } else { number }),
                        answer_tokens,
                    )
                };
                self.serving(tracer, "health", || (0..count).map(ask).collect())?
            }
            Driver::LlamaEmbeddings(count) => {
                let ask = |number| {
                    request(
                        self.port,
                        "embedding",
                        Some(&json!({ "content": format!("{number} rivers ran past the mill") })),
                    )
                };
                self.serving(tracer, "health", || (0..count).map(ask).collect())?
            }
            Driver::OllamaContexts(lengths) => {
                let ask = |(number, length)| {
                    ask_ollama(
                        self.port,
                        &format!("{number} rivers ran past the mill"),
                        &format!(r#","num_predict":8,"num_ctx":{length}"#),
                    )
                };
                self.serving(tracer, "api/version", || {
                    lengths.into_iter().enumerate().map(ask).collect()
                })?
            }
            Driver::OllamaPair => {
                self.serving(tracer, "api/version", || self.ask_ollama_twice())?
            }
            Driver::LlamaRequests(count) => {
                self.serving(tracer, "health", || self.ask_llama(count))?
            }
            Driver::LlamaEviction => {
                self.serving(tracer, "health", || self.ask_around_eviction())?
            }
            Driver::LlamaPauses { is_brief } => {
                self.serving(tracer, "health", || self.ask_with_pauses(is_brief))?
            }
            Driver::OllamaRequest(ref options) => self.serving(tracer, "api/version", || {
                Ok(vec![ask_ollama(self.port, &long_prompt("Once upon a time"), options)?])
            })?,
        };
        let read = |name| {
            sh.read_binary_file(name).map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
        };
        let resident_bytes = watch.map(|watch| watch.finish().context("its memory was not read"));
        let resident_bytes = resident_bytes.transpose()?;
        Ok(Printed { stdout: read("stdout")?, stderr: read("stderr")?, responses, resident_bytes })
    }

    fn command(&self, line: &str) -> Result<Command> {
        let user = if self.row.user == User::Ordinary { AS_NOBODY } else { "" };
        let words = shlex::split(&format!("{user} {line}")).context("bad quoting")?;
        let (folder, log) =
            (self.workbench.path(""), |name| File::create(self.workbench.path(name)));
        let mut command = Command::new("unshare");
        command.args(["--mount", "sh", "-c", WITH_ENGINE]).arg(self.prefix).args(words);
        command.current_dir(&folder).env_remove("SUDO_UID").env("HOME", folder);
        command.env("OLLAMA_HOST", format!("127.0.0.1:{}", self.port)).env("OLLAMA_NO_CLOUD", "1");
        if matches!(self.row.driver, Driver::OllamaPair) {
            command.env("OLLAMA_NUM_PARALLEL", "2");
        }
        command.stdin(Stdio::null()).stdout(log("stdout")?).stderr(log("stderr")?);
        Ok(command)
    }

    fn serving<T>(
        &self,
        mut server: Background,
        ready_path: &str,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let deadline = Instant::now() + START_TIMEOUT;
        while request(self.port, ready_path, None).is_err() {
            let has_ended = server.0.try_wait()?.is_some();
            ensure!(!has_ended && Instant::now() < deadline, "the server did not start");
            thread::sleep(Duration::from_millis(100));
        }
        work()
    }

    fn ask_llama(&self, count: usize) -> Result<Vec<Value>> {
        let prompts = [
            "The three longest rivers of Europe are",
            "Once upon a time, in a village by the sea,",
        ];
        let port = self.port;
        if count == 0 {
            thread::sleep(IDLE_TIME);
        }
        thread::scope(|scope| {
            let asking = Vec::from_iter((0..).zip(&prompts[..count]).map(|(number, prompt)| {
                scope.spawn(move || {
                    thread::sleep(SECOND_REQUEST_AFTER * number);
                    complete(port, &long_prompt(prompt), GENERATED_TOKENS)
                })
            }));
            asking.into_iter().map(|thread| thread.join().expect("asking does not panic")).collect()
        })
    }

    fn ask_with_pauses(&self, is_brief: bool) -> Result<Vec<Value>> {
        let ask = |prompt: &str| {
            let (prompt, tokens) = if is_brief {
                (prompt.to_owned(), 4)
            } else {
                (long_prompt(prompt), GENERATED_TOKENS)
            };
            complete(self.port, &prompt, tokens).inspect(|_| thread::sleep(PAUSE))
        };
        thread::sleep(PAUSE);
        Ok(vec![ask("The three longest rivers")?, ask("Once upon a time")?])
    }

    fn ask_around_eviction(&self) -> Result<Vec<Value>> {
        let ask = |prompt: &str| complete(self.port, &long_prompt(prompt), GENERATED_TOKENS);
        let first = ask("The three longest rivers of Europe are")?;
        let (sh, model) = (Shell::new()?, self.workbench.path(MODEL));
        cmd!(sh, "python3").arg(self.workbench.path("page_out.py")).arg(model).quiet().run()?;
        Ok(vec![
            first,
            ask("Once upon a time, in a village by the sea,")?,
            ask("A list of five fruits:")?,
        ])
    }

    fn ask_ollama_twice(&self) -> Result<Vec<Value>> {
        let port = self.port;
        thread::scope(|scope| {
            let asking = ["Once upon a time", "The longest river is"]
                .map(|prompt| scope.spawn(move || ask_ollama(port, prompt, "")));
            asking.into_iter().map(|thread| thread.join().expect("asking does not panic")).collect()
        })
    }

    fn give_ollama_its_model(&self, sh: &Shell) -> Result<()> {
        sh.remove_path(".ollama")?;
        sh.write_file("Modelfile", format!("FROM ./{MODEL}\n"))?;
        self.serving(Background(self.command("ollama serve")?.spawn()?), "api/version", || {
            ensure!(
                self.command("ollama create smol")?.status()?.success(),
                "ollama create failed"
            );
            Ok(())
        })
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        if self.0.try_wait().is_ok_and(|status| status.is_none()) {
            let _ = Command::new("sh")
                .args(["-c", r#"kill -TERM "$0""#, &self.0.id().to_string()])
                .status();
            let _ = self.0.wait();
        }
    }
}

fn crowd() -> Result<Vec<Background>> {
    let spinners = 0..SPINNERS_PER_CPU * thread::available_parallelism()?.get();
    let spin = |_| Ok(Background(Command::new("sh").args(["-c", "while :; do :; done"]).spawn()?));
    spinners.map(spin).collect()
}

fn ask_ollama(port: u16, prompt: &str, more_options: &str) -> Result<Value> {
    let options: Value = serde_json::from_str(&format!("{{{OLLAMA_OPTIONS}{more_options}}}"))?;
    let body = json!({ "model": "smol", "prompt": prompt, "raw": true, "stream": false, "options": options });
    request(port, "api/generate", Some(&body))
}

fn numbered_prompt(number: usize) -> String {
    long_prompt(&format!("{} days went by", char::from(b'A' + number as u8)))
}

fn complete(port: u16, prompt: &str, tokens: u32) -> Result<Value> {
    let body = json!({ "prompt": prompt, "n_predict": tokens, "ignore_eos": true });
    request(port, "completion", Some(&body))
}

fn request(port: u16, path: &str, body: Option<&Value>) -> Result<Value> {
    let (sh, url) = (Shell::new()?, format!("http://127.0.0.1:{port}/{path}"));
    let body = body.into_iter().flat_map(|body| ["--data".to_owned(), body.to_string()]);
    let curl = cmd!(sh, "curl --silent --fail --noproxy '*' --max-time 300 {body...} {url}");
    Ok(serde_json::from_str(&curl.quiet().read()?)?)
}
