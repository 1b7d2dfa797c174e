//! Scripts as people write them, before and after.

use super::body::Body;
use super::edit::{Change, rewrite};
use super::header::Script;

/// `+--a=1 ---b` sets one option and removes another. `:` begins the change for the next part.
fn changes(text: &str) -> Vec<Change> {
    let change = |part: &str| {
        let with = |sign| {
            part.split(' ')
                .filter_map(|it| it.strip_prefix(sign))
                .map(Into::into)
                .collect()
        };
        Change {
            options: with('+'),
            remove: with('-'),
        }
    };
    text.split(" : ").map(change).collect()
}

fn rewritten(script: &str, change: &str) -> (String, Vec<String>) {
    let (bytes, remarks) = rewrite(&Script::parse(script.into()).unwrap(), &changes(change));
    (String::from_utf8(bytes).unwrap(), remarks)
}

#[test]
fn each_spelling_is_kept() {
    for (before, after) in [
        ("-c4 --mem 4G", "-c2 --mem 300M"),
        ("-c 4\t--mem=4G   # was -c8", "-c 2\t--mem=300M   # was -c8"),
        (
            "-Hc4 -J '-c9 #x' --mem='4G'#why",
            "-Hc2 -J '-c9 #x' --mem=300M#why",
        ),
        (
            "--cpus-per-t=4 --mem=1 --mem=4096",
            "--cpus-per-t=2 --mem=300M --mem=300M",
        ),
        (
            "-c4 --mem\n#SBATCH 4G --mem-bind=local",
            "-c2 --mem\n#SBATCH 300M --mem-bind=local",
        ),
    ] {
        for (start, end) in [("", "\n"), ("\u{feff}", "\r\n")] {
            let script = |options| {
                format!("{start}#!/bin/sh\n\n#SBATCH {options}\nrun -c4 --mem=4G\n")
                    .replace('\n', end)
            };
            let result = rewritten(&script(before), "+--mem=300M +--cpus-per-task=2");
            assert_eq!(result, (script(after), Vec::new()));
        }
    }
}

#[test]
fn a_dropped_option_takes_its_line_along_unless_that_has_more() {
    let script = "#!/bin/sh\n#SBATCH --ntasks-per-node 4\n#SBATCH --mem-per-cpu=1G # why\n#SBATCH -Ht5 -p a --tasks-per-node=4 -N2\nrun\n";
    let (after, _) = rewritten(script, "+--mem=1G +--nodes=1 ---ntasks-per-node ---time");
    assert_eq!(
        after,
        "#!/bin/sh\n#SBATCH # why\n#SBATCH -H -p a -N1\n#SBATCH --mem=1G\nrun\n"
    );
}

#[test]
fn a_new_option_goes_where_sbatch_reads_it() {
    for (before, after) in [
        (
            "#!/bin/sh\r\nrun\r\n",
            "#!/bin/sh\r\n#SBATCH --mem=1G\r\nrun\r\n",
        ),
        (
            "#!/bin/sh\n#SBATCH -p a",
            "#!/bin/sh\n#SBATCH -p a\n#SBATCH --mem=1G\n",
        ),
        (
            "run\n#SBATCH --mem=9G\n",
            "#SBATCH --mem=1G\nrun\n#SBATCH --mem=9G\n",
        ),
        (
            "#!/bin/sh\n##SBATCH --mem=9G\n",
            "#!/bin/sh\n#SBATCH --mem=1G\n##SBATCH --mem=9G\n",
        ),
        (
            "#!/bin/sh\n#SBATCH --mem-per-cpu=9G\n",
            "#!/bin/sh\n#SBATCH --mem=1G\n",
        ),
    ] {
        assert_eq!(rewritten(before, "+--mem=1G").0, after);
    }
}

#[test]
fn each_part_of_a_heterogeneous_job_gets_its_own_change() {
    let script = "#!/bin/sh\n#SBATCH --mem=4G\n#SBATCH hetjob -c8\n#SBATCH HETJOB\nrun\n";
    let (after, _) = rewritten(
        script,
        "+--mem=1G : +--mem=2G +--cpus-per-task=1 : +--mem=3G",
    );
    let expected = "#!/bin/sh\n#SBATCH --mem=1G\n#SBATCH hetjob -c1\n#SBATCH --mem=2G\n#SBATCH HETJOB\n#SBATCH --mem=3G\nrun\n";
    assert_eq!(after, expected);
    let (after, remarks) = rewritten(script, "none : +--mem-per-cpu=2G");
    assert!(
        after == script && remarks[0].contains("only one way"),
        "{remarks:?}"
    );
}

#[test]
fn a_part_that_cannot_be_changed_whole_is_named_and_left() {
    for (line, cause) in [
        ("#SBATCH --mem={mem_mb}", "fills in"),
        ("#PBS -l mem=4gb", "another scheduler"),
    ] {
        let script = format!("#!/bin/sh\n#SBATCH -c4\n{line}\nrun\n");
        let (after, remarks) = rewritten(&script, "+--mem=1G +--cpus-per-task=1");
        assert_eq!(after, script);
        assert!(
            remarks[0].starts_with("line 3") && remarks[0].contains(cause),
            "{remarks:?}"
        );
    }
}

#[test]
fn what_sbatch_would_refuse_is_refused_with_its_line() {
    for line in ["#SBATCH -J 'a b", "#SBATCH --mem=4 G", "#SBATCH --mem = 4G"] {
        let error = Script::parse(format!("#!/bin/sh\n{line}\n").into()).unwrap_err();
        assert!(error.to_string().starts_with("line 2 has"), "{error}");
    }
}

#[test]
fn a_coding_line_stays_second_and_a_stray_backslash_is_no_word() {
    let (after, _) = rewritten("#!/bin/python\n# coding: latin-1\nrun()\n", "+--mem=1G");
    assert_eq!(
        after,
        "#!/bin/python\n# coding: latin-1\n#SBATCH --mem=1G\nrun()\n"
    );
    assert_eq!(
        rewritten("#SBATCH -J --mem -c4 \\\n", "+--cpus-per-task=1").0,
        "#SBATCH -J --mem -c1 \\\n"
    );
}

#[test]
fn a_count_of_cpus_that_only_srun_or_a_library_gets_sizes_no_pool() {
    let counts = |line: &str| Body::of(&Script::parse(line.into()).unwrap()).counts_cpus();
    assert!(!counts(
        "OMP_NUM_THREADS=$SLURM_CPUS_PER_TASK srun -c $SLURM_CPUS_PER_TASK a"
    ));
    assert!(
        counts("srun -c $SLURM_CPUS_PER_TASK a -j$((SLURM_CPUS_PER_TASK / 2))")
            && counts("make -j$(nproc)")
    );
}

#[test]
fn bytes_that_are_not_text_survive() {
    let script = Script::parse(b"#SBATCH -J caf\xe9 -c4 # \xff\n".into()).unwrap();
    let (after, _) = rewrite(&script, &changes("+--cpus-per-task=1"));
    assert_eq!(after, b"#SBATCH -J caf\xe9 -c1 # \xff\n");
}

#[test]
fn an_srun_follows_the_job_only_if_it_never_fixes_the_option() {
    let script = "#!/bin/sh\n  #SBATCH --mem=1G\nexport OMP_NUM_THREADS=8\nsrun -c \"$SLURM_CPUS_PER_TASK\" a --mem=1\n\
                  x=$(srun \\\n --mem=${SLURM_MEM_PER_NODE} a); /bin/srun --mem 2G b\n# srun -c2\n";
    let body = Body::of(&Script::parse(script.into()).unwrap());
    assert_eq!(body.following_options(), ["cpus-per-task"]);
    let remarks = body.remarks(&changes("+--cpus-per-task=1"));
    assert_eq!(
        Vec::from_iter(remarks.iter().map(|it| &it[..6])),
        ["line 2", "line 3", "line 5"]
    );
    assert!(remarks[2].ends_with("--mem=2G"));
}
