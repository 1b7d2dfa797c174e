//! Runtimes that size their own heaps, so that what one run used says little about the next.

use crate::units::{MIB, parse_size};

#[derive(Debug, PartialEq, Eq)]
pub struct Runtime {
    /// The name of its process.
    pub command: &'static str,
    /// The setting that fixes the heap's size, as a user would look it up.
    pub setting: &'static str,
    /// The variables from which it takes options.
    pub variables: &'static [&'static str],
    /// The options that take a size, and the bytes in a size with no suffix.
    prefixes: &'static [&'static str],
    bare_unit_bytes: u64,
}

const HEXADECIMAL: &str = "DOTNET_GCHeapHardLimit=";

const RUNTIMES: [Runtime; 4] = [
    Runtime {
        command: "java",
        setting: "-Xmx",
        variables: &["JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "_JAVA_OPTIONS"],
        prefixes: &["-Xmx", "-XX:MaxHeapSize="],
        bare_unit_bytes: 1,
    },
    Runtime {
        command: "node",
        setting: "--max-old-space-size",
        variables: &["NODE_OPTIONS"],
        prefixes: &["--max-old-space-size=", "--max_old_space_size="],
        bare_unit_bytes: MIB,
    },
    Runtime {
        command: "julia",
        setting: "--heap-size-hint",
        variables: &[],
        prefixes: &["--heap-size-hint="],
        bare_unit_bytes: 1,
    },
    Runtime {
        command: "dotnet",
        setting: "DOTNET_GCHeapHardLimit",
        variables: &["DOTNET_GCHeapHardLimit"],
        prefixes: &[],
        bare_unit_bytes: 1,
    },
];

impl Runtime {
    pub fn named(command: &[u8]) -> Option<&'static Self> {
        RUNTIMES.iter().find(|it| it.command.as_bytes() == command)
    }

    /// The largest heap that any of these options allows, whichever of them the runtime heeds.
    pub fn heap_bytes<'a>(&self, options: impl Iterator<Item = &'a str>) -> Option<u64> {
        let size = |option: &str| {
            if let Some(digits) = option.strip_prefix(HEXADECIMAL) {
                return u64::from_str_radix(digits.trim_start_matches("0x"), 16).ok();
            }
            let text = (self.prefixes.iter()).find_map(|it| option.strip_prefix(it))?;
            match text.parse::<u64>() {
                Ok(number) => number.checked_mul(self.bare_unit_bytes),
                Err(_) => parse_size(text).ok(),
            }
        };
        options.filter_map(size).max()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_runtime_has_its_own_unit_and_the_largest_size_counts() {
        for (line, mib) in [
            ("java -Xms3g -Xmx2g -jar a.jar", Some(2048)),
            ("java -Xmx4G -XX:MaxHeapSize=350m", Some(4096)),
            ("java -Xmx1073741824", Some(1024)),
            ("java -XX:MaxRAMPercentage=75 -Xmxlots", None),
            ("node --max-old-space-size=512", Some(512)),
            ("dotnet DOTNET_GCHeapHardLimit=0x10000000", Some(256)),
            ("julia --heap-size-hint=1.5G", Some(1536)),
        ] {
            let mut words = line.split(' ');
            let runtime = Runtime::named(words.next().unwrap().as_bytes()).unwrap();
            assert_eq!(runtime.heap_bytes(words), mib.map(|it| it * MIB), "{line}");
        }
    }
}
