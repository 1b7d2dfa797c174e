//! `slurm.conf`, `plugstack.conf`, the output of `scontrol show config`, and a job's environment.
#![no_main]

use libfuzzer_sys::fuzz_target;
use steptally_fuzz::{assert_printable, parts, scratch};
use steptally_slurm::conf::{SlurmConf, logical_lines};
use steptally_slurm::environment::Environment;
use steptally_slurm::plugstack::PluginLine;
use steptally_slurm::request::{self, Inherited};
use steptally_slurm::site::partition_rules;

fuzz_target!(|data: &[u8]| {
    // Without a slash, no Include can name a file outside the folder.
    let confined: Vec<u8> = data.iter().copied().filter(|it| *it != b'/').collect();
    let texts: [_; 2] = parts(&confined);
    let paths = ["a", "b"].map(|name| scratch::ROOT.join(name));
    for (path, text) in paths.iter().zip(texts) {
        scratch::write(path, text);
    }
    question(&SlurmConf::read(&paths[0]).expect("a readable file"));
    if let Some(line) = PluginLine::find(&paths[0], |it| vec![it.to_owned()]) {
        let text = std::fs::read(&line.file).expect("the file that it names");
        let text = String::from_utf8_lossy(&text);
        let named = text
            .split('\n')
            .nth(line.number - 1)
            .expect("the line that it names");
        assert!(named.contains("steptally"));
        assert!(line.option("dir").is_none_or(|it| named.contains(it)));
    }

    let text = String::from_utf8_lossy(data);
    question(&SlurmConf::from_listing(&text));
    for line in logical_lines(&text) {
        assert!(!line.is_empty() && line == line.trim() && !line.contains('\n'));
    }
    a_quoted_value_reads_back(&text);

    let job = Everywhere(data).describe(String::new(), 7, 5);
    assert_printable(&job.name.expect("a name"));
    let request = request::find(&Everywhere(data), 7, Inherited::Script).expect("a request");
    request
        .comment
        .iter()
        .chain(&request.qos)
        .for_each(|it| assert_printable(it));
});

fn question(conf: &SlurmConf) {
    assert!(!conf.has_over_memory_kill() || conf.get("jobacctgathertype").is_some());
    conf.has_one_node();
    partition_rules(conf, "main", "node1");
    conf.is_on("constrainramspace");
    conf.cluster();
    conf.plugstack_path();
}

fn a_quoted_value_reads_back(text: &str) {
    let value: String = text
        .chars()
        .filter(|it| !"\"\\\n".contains(*it))
        .take(32)
        .collect();
    let path = scratch::ROOT.join("quoted/slurm.conf");
    let line = format!(
        "A=1 MARK = \"{}\" \\\n b=2 # c=3\n",
        value.replace('#', "\\#")
    );
    scratch::write(&path, line.as_bytes());
    let conf = SlurmConf::read(&path).expect("a readable file");
    let expected = [Some("1"), Some(value.as_str()), Some("2"), None];
    assert_eq!(["a", "mark", "b", "c"].map(|key| conf.get(key)), expected);
}

/// An environment in which every variable has this value.
struct Everywhere<'a>(&'a [u8]);

impl Environment for Everywhere<'_> {
    fn bytes(&self, _: &str) -> Option<Vec<u8>> {
        Some(self.0.to_vec())
    }
}
