//! What `apogee` does differently when a person is watching.

use std::fs::File;
use std::io::{Read, Write};
use std::sync::{Arc, Mutex};

use apogeemq_tests::{Program, wait_until};
use rustix::fs::{Mode, OFlags};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{Winsize, tcsetwinsize};

use crate::{apogee, cluster_with, succeed};

/// A pseudo-terminal, and everything that has been written to it.
struct Terminal {
    keyboard: File,
    device: File,
    screen: Arc<Mutex<Vec<u8>>>,
}

impl Terminal {
    fn open() -> Self {
        let keyboard = File::from(pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap());
        pty::grantpt(&keyboard).and_then(|()| pty::unlockpt(&keyboard)).unwrap();
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let path = pty::ptsname(&keyboard, []).unwrap();
        let device = File::from(rustix::fs::open(path, flags, Mode::empty()).unwrap());
        tcsetwinsize(&device, Winsize { ws_row: 24, ws_col: 100, ws_xpixel: 0, ws_ypixel: 0 })
            .unwrap();

        let screen = Arc::<Mutex<Vec<u8>>>::default();
        let (mut source, sink) = (keyboard.try_clone().unwrap(), screen.clone());
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(count @ 1..) = source.read(&mut buffer) {
                sink.lock().unwrap().extend(&buffer[..count]);
            }
        });
        Self { keyboard, device, screen }
    }

    fn device(&self) -> File {
        self.device.try_clone().unwrap()
    }

    fn as_stderr_of(&self, program: Program) -> Program {
        program.env("TERM", "xterm").stderr_to(self.device())
    }

    /// Waits until `text` has been written, and returns everything so far.
    #[track_caller]
    fn wait_for(&self, text: &str) -> String {
        let screen = || String::from_utf8_lossy(&self.screen.lock().unwrap()).into_owned();
        wait_until(&format!("{text:?} on the terminal"), || screen().contains(text));
        screen()
    }
}

#[test]
fn long_work_shows_progress_on_a_terminal_and_nowhere_else() {
    let (cluster, terminal) = (cluster_with("one\n"), Terminal::open());
    let consume = |group| apogee(&cluster, "consume t --count 4 --group").arg(group);
    let unwatched = consume("unwatched").spawn();
    unwatched.wait_for_stdout_lines(1);
    let watched = terminal.as_stderr_of(consume("watched")).spawn();
    assert!(terminal.wait_for("25% 1 message").contains("Consuming [======>"));

    let (reader, mut writer) = std::io::pipe().unwrap();
    let send = terminal.as_stderr_of(apogee(&cluster, "send t")).stdin_from(reader).spawn();
    writer.write_all(b"two\nthree\nfour\n").unwrap();
    terminal.wait_for("Sending");
    drop(writer);

    send.finish().assert_success();
    assert_eq!(watched.finish().assert_success().stdout_text(), "one\ntwo\nthree\nfour\n");
    assert_eq!(unwatched.finish().assert_success().stderr, "");
}

#[test]
fn a_benchmark_shows_progress() {
    let (cluster, terminal) = (cluster_with(""), Terminal::open());
    let _bench = terminal.as_stderr_of(apogee(&cluster, "bench send --rate 10")).spawn();
    terminal.wait_for("Sending [");
}

#[test]
fn control_characters_never_reach_a_terminal() {
    let cluster = cluster_with("");
    let hostile = "\x1b]0;title\x07\u{9b}2J end";
    let attributes = ["--tag", hostile, "--key", hostile, "--property", &format!("k={hostile}")];
    apogee(&cluster, "send t --key k").arg(hostile).args(attributes).run().assert_success();

    let commands = [
        apogee(&cluster, "consume t --group a --count 1"),
        apogee(&cluster, "consume t --group b --count 1 --json"),
        apogee(&cluster, "message query t --key k"),
        apogee(&cluster, "message get t").arg(hostile),
        apogee(&cluster, "topic show").arg(hostile),
        apogee(&cluster, "consume t --group c --idle").arg(hostile),
    ];
    for command in commands {
        let terminal = Terminal::open();
        terminal.as_stderr_of(command).stdout_to(terminal.device()).run();
        terminal.device().write_all(b"FINISHED").unwrap();
        let screen = terminal.wait_for("FINISHED");
        assert!(screen.contains("2J end"), "{screen:?}");
        assert!(!screen.contains(['\x1b', '\x07', '\u{9b}']), "{screen:?}");
    }
}

#[test]
fn a_deletion_asks_first_and_takes_only_yes_for_an_answer() {
    let cluster = cluster_with("");
    for (answer, status, topics) in [("\n", 1, 1), ("no\n", 1, 1), ("y\n", 0, 0)] {
        let mut terminal = Terminal::open();
        let delete = apogee(&cluster, "topic delete t").stdin_from(terminal.device());
        let delete = terminal.as_stderr_of(delete).spawn();
        terminal.wait_for("[y/N]");
        terminal.keyboard.write_all(answer.as_bytes()).unwrap();
        delete.finish().assert_exit(status);
        let list = succeed(&cluster, "topic list --json").json();
        assert_eq!(list["topics"].as_array().unwrap().len(), topics);
    }
}

#[test]
fn typed_lines_are_sent_until_end_of_input() {
    let (cluster, mut terminal) = (cluster_with(""), Terminal::open());
    let send = terminal.as_stderr_of(apogee(&cluster, "send t")).stdin_from(terminal.device());
    let send = send.spawn();
    terminal.wait_for("Ctrl-D");
    terminal.keyboard.write_all(b"typed\n\x04").unwrap();
    send.finish().assert_success();
    assert_eq!(succeed(&cluster, "consume t --group g --count 1").stdout_text(), "typed\n");
}
