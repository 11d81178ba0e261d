//! Child processes and scratch folders that never outlive the lab, even if it is killed.

use std::fs::File;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU16, Ordering};

pub use rustix::process::Signal;

/// Runs a shell command when our end of its pipe closes, unless it is dismissed first.
struct Watchdog(Child);

impl Watchdog {
    fn new(command: &str, argument: impl AsRef<std::ffi::OsStr>) -> Self {
        let mut shell = Command::new("sh");
        shell
            .args(["-c", &format!("read -r _ || {{ {command}; }}")])
            .arg(argument)
            .process_group(0);
        Self(
            shell
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .expect("sh"),
        )
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        let _ = self.0.stdin.take().map(|mut pipe| pipe.write_all(b"\n"));
        let _ = self.0.wait();
    }
}

pub struct Process {
    child: Child,
    log: PathBuf,
    watchdog: Option<Watchdog>,
}

impl Process {
    /// In a process group of its own, so that Ctrl-C reaches only the lab, which then stops things in order.
    pub fn start(mut command: Command, log: PathBuf) -> Self {
        let file = File::create(&log).expect("a log file");
        command
            .stdin(Stdio::null())
            .stdout(file.try_clone().expect("a log file"))
            .stderr(file)
            .process_group(0);
        let child = command
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start {:?}: {error}", command.get_program()));
        Self {
            watchdog: Some(Watchdog::new("kill -9 \"$0\"", child.id().to_string())),
            child,
            log,
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// An API server refuses watches for a moment after a CRD is made or changed. No test decides who meets that.
    pub fn log_without_cold_watches(&self) -> String {
        let log = self.log();
        let lines = log.split_inclusive('\n');
        lines
            .filter(|line| !line.contains("storage is (re)initializing"))
            .collect()
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap_or_default()
    }

    pub fn log_tail(&self, lines: usize) -> String {
        let log = self.log();
        log.lines()
            .skip(log.lines().count().saturating_sub(lines))
            .collect::<Vec<_>>()
            .join("\n")
    }

    pub fn signal(&mut self, signal: Signal) {
        if self.exit_status().is_none() {
            let _ = rustix::process::kill_process(
                rustix::process::Pid::from_child(&self.child),
                signal,
            );
        }
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        let status = self.child.try_wait().ok().flatten();
        if status.is_some() {
            // Once it is reaped, its id may become another process's.
            self.watchdog = None;
        }
        status
    }

    pub fn assert_running(&mut self) {
        if let Some(status) = self.exit_status() {
            panic!(
                "{} ended ({status}):\n{}",
                self.log.display(),
                self.log_tail(20)
            );
        }
    }

    pub fn sockets(&self) -> usize {
        let open = std::fs::read_dir(format!("/proc/{}/fd", self.id())).expect("a running process");
        open.flatten()
            .filter_map(|entry| std::fs::read_link(entry.path()).ok())
            .filter(|target| target.to_string_lossy().starts_with("socket:"))
            .count()
    }

    pub fn name(&self) -> String {
        self.log
            .file_stem()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned()
    }

    pub fn cpu_seconds(&self) -> f64 {
        cpu_seconds(self.id())
    }

    /// A field of `/proc/<id>/status`, such as `VmHWM` in kB.
    pub fn status_field(&self, name: &str) -> u64 {
        self.try_status_field(name).expect("a running process")
    }

    /// `None` once it has ended.
    pub fn try_status_field(&self, name: &str) -> Option<u64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.id())).ok()?;
        status.lines().find_map(|line| {
            line.strip_prefix(name)?
                .split_whitespace()
                .nth(1)?
                .parse()
                .ok()
        })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        let _ = self.child.wait();
    }
}

pub fn cpu_seconds(process: u32) -> f64 {
    let stat = std::fs::read_to_string(format!("/proc/{process}/stat")).expect("a running process");
    let fields = stat
        .rsplit(')')
        .next()
        .unwrap_or_default()
        .split_whitespace();
    fields
        .skip(11)
        .take(2)
        .filter_map(|ticks| ticks.parse::<f64>().ok())
        .sum::<f64>()
        / 100.0
}

pub struct Scratch {
    pub path: PathBuf,
    _folder: tempfile::TempDir,
    _watchdog: Watchdog,
}

impl Scratch {
    pub(crate) fn new() -> Self {
        let folder = tempfile::Builder::new()
            .prefix("poolwarden-lab-")
            .tempdir()
            .expect("a temporary folder");
        // The pause lets the processes that write there be killed first.
        Self {
            path: folder.path().into(),
            _watchdog: Watchdog::new("sleep 1; rm -rf \"$0\"", folder.path()),
            _folder: folder,
        }
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path.join(name);
        std::fs::write(&path, contents).expect("a writable temporary folder");
        path
    }
}

/// Below the ephemeral range, where no outgoing connection can take it before its server starts.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU16> =
        LazyLock::new(|| AtomicU16::new(fastrand::u16(10_000..28_000)));
    let candidates = std::iter::repeat_with(|| NEXT.fetch_add(1, Ordering::Relaxed));
    // A test bind could be inherited by a child that another thread is forking, so this only knocks.
    candidates
        .take(2000)
        .find(|port| std::net::TcpStream::connect(("127.0.0.1", *port)).is_err())
        .expect("a free port")
}
