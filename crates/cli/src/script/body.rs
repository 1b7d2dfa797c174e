//! What a script says about resources outside its `#SBATCH` options. None of it is ever changed.

use steptally_core::gpu_allocation::is_for_gpus;
use steptally_slurm::command_line::Options;

use super::edit::Change;
use super::header::Script;

const COUNTS: [&str; 5] = [
    "SLURM_CPUS_",
    "SLURM_JOB_CPUS_",
    "SLURM_NTASKS",
    "SLURM_NPROCS",
    "nproc",
];

/// A number that the script fixes, and that may have to follow an option of the job.
#[derive(Debug)]
struct Literal {
    line: usize,
    /// The name of that option.
    name: &'static str,
    what: String,
}

#[derive(Debug, Default)]
pub struct Body {
    literals: Vec<Literal>,
    following: Vec<&'static str>,
    /// The lines of resource directives that sbatch does not read.
    unread_lines: Vec<usize>,
    /// How often it reads its number of CPUs or tasks, other than for srun or for a library's threads.
    counts: usize,
}

impl Body {
    pub fn of(script: &Script) -> Self {
        let mut body = Self::default();
        let (mut command, mut first_line) = (String::new(), 0);
        for index in 0..script.lines.len() {
            let line = String::from_utf8_lossy(script.line(index));
            let text = line.trim();
            if let Some(rest) = text.strip_prefix("#SBATCH") {
                let is_read = index < script.header_lines && line.starts_with('#');
                let words: Vec<&str> = rest.split_whitespace().collect();
                if !is_read && !Options::among(&words).resources.is_empty() {
                    body.unread_lines.push(index + 1);
                }
            } else if !text.starts_with('#') {
                first_line = if command.is_empty() {
                    index + 1
                } else {
                    first_line
                };
                command = command + text.trim_end_matches('\\') + " ";
                if !text.ends_with('\\') {
                    body.read_command(&std::mem::take(&mut command), first_line);
                }
            }
        }
        body
    }

    fn read_command(&mut self, command: &str, line: usize) {
        let is_break = |it: char| it.is_whitespace() || ";|&`".contains(it);
        let words = command.split(is_break).filter(|it| !it.is_empty());
        let words: Vec<String> = words.map(|it| it.replace(['"', '\''], "")).collect();
        let is_srun = |word: &String| word.rsplit(['/', '(']).next() == Some("srun");
        let followed = self.following.len();
        // Each piece but the first is what follows one srun.
        for arguments in words.split(is_srun).skip(1) {
            for option in Options::among(arguments).resources {
                let what = format!("srun has its own --{}={}", option.name, option.value);
                self.note(option.name, &option.value, line, what);
            }
        }
        for word in &words {
            match word.split_once('=') {
                Some(("SRUN_CPUS_PER_TASK", value)) => {
                    self.note("cpus-per-task", value, line, word.clone())
                }
                Some((name, value))
                    if name.ends_with("_NUM_THREADS")
                        && value.parse::<u32>().is_ok_and(|it| it > 1) =>
                {
                    let what = format!("{word} fixes the number of threads");
                    self.literals.push(Literal {
                        line,
                        name: "threads",
                        what,
                    });
                }
                _ => {}
            }
        }
        let is_count = |word: &&String| {
            COUNTS.iter().any(|it| word.contains(it)) && !word.contains("_NUM_THREADS=")
        };
        let passed_on = self.following[followed..]
            .iter()
            .filter(|it| !it.starts_with("mem") && !is_for_gpus(it))
            .count();
        self.counts += words
            .iter()
            .filter(is_count)
            .count()
            .saturating_sub(passed_on);
    }

    fn note(&mut self, name: &'static str, value: &str, line: usize, what: String) {
        match value.starts_with("$SLURM_") || value.starts_with("${SLURM_") {
            true => self.following.push(name),
            false => self.literals.push(Literal { line, name, what }),
        }
    }

    /// The srun options that the script only ever fills from the job's own variables.
    pub fn following_options(&self) -> Vec<String> {
        let is_never_fixed = |name: &&&str| self.literals.iter().all(|it| it.name != **name);
        let mut names: Vec<&str> = self
            .following
            .iter()
            .filter(is_never_fixed)
            .copied()
            .collect();
        names.sort_unstable();
        names.dedup();
        names.into_iter().map(Into::into).collect()
    }

    pub fn counts_cpus(&self) -> bool {
        self.counts > 0
    }

    /// What is left as it is, though the reader may want to change it.
    pub fn remarks(&self, changes: &[Change]) -> Vec<String> {
        let options = || changes.iter().flat_map(|it| &it.options);
        let is_of_note = |it: &&Literal| match it.name {
            "threads" => {
                options().any(|it| it.starts_with("--cpus-per-") || it.starts_with("--ntasks="))
            }
            "ntasks" | "nodes" | "ntasks-per-node" => options().any(|it| it.starts_with("--n")),
            // The advice says so itself, where one of these keeps it from lowering their number.
            name => name != "time" && !is_for_gpus(name),
        };
        let literals = self.literals.iter().filter(is_of_note);
        let unread = self.unread_lines.iter().map(|line| {
            format!("line {line} is left as it is: sbatch ignores an #SBATCH that is indented or follows a command")
        });
        let literals = literals.map(|it| format!("line {} is left as it is: {}", it.line, it.what));
        unread.chain(literals).collect()
    }
}
