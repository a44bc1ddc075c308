//! `apogee completions`.

use clap::CommandFactory;

use crate::arguments::Arguments;
use crate::failure::Failure;
use crate::output::{unless_closed, write_stdout};

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  apogee completions bash > ~/.local/share/bash-completion/completions/apogee
  apogee completions fish > ~/.config/fish/completions/apogee.fish")]
pub struct Completions {
    /// The shell that is to read the script
    shell: clap_complete::Shell,
}

impl Completions {
    pub fn run(self) -> Result<(), Failure> {
        // Not straight to stdout, where the generator would panic on a closed pipe.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Arguments::command(), "apogee", &mut script);
        write_stdout(&script).or_else(unless_closed)
    }
}
