//! Output that appears only on a TTY. util-linux's `script` provides the pseudoterminal.

use std::io::Write;
use std::process::{Child, Command, Stdio};

use super::*;

const GREEN: &str = "\x1b[32m";

struct Terminal {
    script: Child,
    output_path: std::path::PathBuf,
}

impl Terminal {
    fn open(outrigger: &Outrigger, name: &str, command_line: &str) -> Terminal {
        let (base_command, output_path) =
            (outrigger.build_command(&[]), outrigger.get_directory().join(name));
        let variables = base_command.get_envs().filter_map(|(name, value)| Some((name, value?)));
        let script = Command::new("script")
            .args(["-qfec", &format!("stty rows 30 cols 100; exec env {command_line}")])
            .arg(&output_path)
            .env_clear()
            .envs(variables)
            .envs([("TERM", "xterm"), ("PATH", "/usr/bin:/bin"), ("BINARY", BINARY)])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .spawn();
        Terminal { script: script.unwrap(), output_path }
    }

    /// Waits until the terminal's output contains all `expected_texts`, and returns the output.
    async fn wait_for_output(&self, expected_texts: &[&str]) -> String {
        wait_until_ok("the terminal's output", async || {
            let output = std::fs::read(&self.output_path).unwrap_or_default();
            let output = String::from_utf8_lossy(&output).into_owned();
            if expected_texts.iter().all(|expected_text| output.contains(expected_text)) {
                Ok(output)
            } else {
                Err(output)
            }
        })
        .await
    }

    async fn send_interrupt(mut self) {
        self.script.stdin.as_mut().unwrap().write_all(b"\x03").unwrap();
        self.wait_for_output(&["COMMAND_EXIT_CODE=\"0\""]).await;
    }
}

/// Sends Ctrl-C to the command and terminates `script`, also when the test panics.
impl Drop for Terminal {
    fn drop(&mut self) {
        _ = self.script.stdin.as_mut().map(|stdin| stdin.write_all(b"\x03"));
        _ = Command::new("kill").arg(self.script.id().to_string()).status();
        _ = self.script.wait();
    }
}

#[tokio::test]
async fn terminal_shows_progress_bars_and_uses_colour_unless_no_color_is_set() {
    let schema = format!("{TABLE} INSERT INTO t SELECT n, n FROM generate_series(1, 100000) n");
    let mut fixture = FollowerFixture::prepare(Postgres::start().await, &schema, INDEX).await;
    fixture.outrigger.set_option("load_rate", "100kB");
    let run = Terminal::open(&fixture.outrigger, "slow", r#""$BINARY" run"#);
    run.wait_for_output(&["building t_v", "░", "%"]).await;
    run.send_interrupt().await;

    fixture.outrigger.unset_option("load_rate").start_and_wait_until_ready().await;
    for (name, variable, is_coloured) in [("colour", "", true), ("plain", "NO_COLOR=1", false)] {
        let command_line = format!(r#"{variable} "$BINARY" status --watch"#);
        let watch = Terminal::open(&fixture.outrigger, name, &command_line);
        let output = watch.wait_for_output(&["\x1b[H", "Following", "Rows/s", "\x1b[J"]).await;
        assert_eq!(output.contains(GREEN), is_coloured, "{output:?}");
        watch.send_interrupt().await;
    }
}
