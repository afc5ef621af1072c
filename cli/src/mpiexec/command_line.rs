//! Reads the command line. MPI's launchers spell long options with one dash and list programs between colons, so the
//! words are first sorted into one list for the job and one for each program, in Weft's own spelling, which clap reads.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use clap::error::ErrorKind;
use clap::{Arg, Args, Command, FromArgMatches};

use super::hosts;
use super::options::{JobOptions, Options, ProgramOptions, definition};
use super::spellings::{Meaning, SPELLINGS};

pub fn parse(words: Vec<OsString>) -> Result<Options, clap::Error> {
    let mistake = |text: String| clap::Error::raw(ErrorKind::InvalidValue, text + "\n");
    let mut definition = definition().no_binary_name(true);
    let mut sorter =
        Sorter { definition: &definition, words: words.into(), shared: Vec::new(), file: None, in_file: false };
    let (programs, shared) = (sorter.sort().map_err(mistake)?, sorter.shared);
    let mut read = |words: Vec<OsString>| definition.try_get_matches_from_mut([&shared[..], &words[..]].concat());
    let matches = programs.into_iter().map(&mut read).collect::<Result<Vec<_>, _>>()?;
    let mut programs: Vec<_> = matches.iter().map(ProgramOptions::from_arg_matches).collect::<Result<_, _>>()?;
    let job = JobOptions::from_arg_matches(&matches[0])?;
    for word in programs.iter_mut().filter(|_| job.spawned).flat_map(|program| &mut program.command) {
        *word = OsStr::from_bytes(word.as_bytes().strip_prefix(b"\\").unwrap_or(word.as_bytes())).into();
    }
    Ok(Options { placement: job.placement().map_err(mistake)?, layout: job.layout().map_err(mistake)?, job, programs })
}

struct Sorter<'a> {
    definition: &'a Command,
    words: VecDeque<OsString>,
    /// The job's options.
    shared: Vec<OsString>,
    /// A file of programs, whose words follow the options around it.
    file: Option<OsString>,
    in_file: bool,
}

impl Sorter<'_> {
    /// Returns each program's options and words. There is at least one program.
    fn sort(&mut self) -> Result<Vec<Vec<OsString>>, String> {
        let (mut programs, mut program) = (Vec::new(), Vec::new());
        loop {
            while let Some(word) = self.next_if(|word| word.as_bytes().starts_with(b"-")).filter(|word| word != "--") {
                self.take_option(&word, &mut program)?;
            }
            if let Some(file) = self.file.take() {
                if std::mem::replace(&mut self.in_file, true) || !self.words.is_empty() {
                    return Err(format!(
                        "{} is a file of programs, so no other file or program can go with it",
                        file.display()
                    ));
                }
                self.words = read_programs(file.as_ref())
                    .map_err(|cause| format!("file of programs {}: {cause}", file.display()))?;
                continue;
            }
            program.push("--".into());
            program.extend(std::iter::from_fn(|| self.next_if(|word| word != ":")));
            programs.push(std::mem::take(&mut program));
            if self.words.pop_front().is_none() {
                return Ok(programs);
            }
        }
    }

    fn next_if(&mut self, wanted: impl Fn(&OsString) -> bool) -> Option<OsString> {
        if wanted(self.words.front()?) { self.words.pop_front() } else { None }
    }

    /// The value that is attached to an option, and as many of the next words as it still needs.
    fn values(&mut self, word: &OsStr, attached: Option<&[u8]>, wanted: usize) -> Result<Vec<OsString>, String> {
        let mut values: Vec<OsString> = attached.map(|value| OsStr::from_bytes(value).into()).into_iter().collect();
        while values.len() < wanted {
            values.push(self.words.pop_front().ok_or_else(|| format!("{} needs a value", word.display()))?);
        }
        Ok(values)
    }

    fn take_option(&mut self, word: &OsStr, program: &mut Vec<OsString>) -> Result<(), String> {
        let bare = word.as_bytes().strip_prefix(b"--").unwrap_or(&word.as_bytes()[1..]);
        let (name, attached) = match bare {
            [b'n' | b'N', digits @ ..] if digits.first().is_some_and(u8::is_ascii_digit) => (&bare[..1], Some(digits)),
            _ => bare
                .iter()
                .position(|&byte| byte == b'=')
                .map_or((bare, None), |at| (&bare[..at], Some(&bare[at + 1..]))),
        };
        let (name, definition) = (&*String::from_utf8_lossy(name), self.definition);
        let Some(option) = definition.get_arguments().find(|option| names(option).any(|known| known == name)) else {
            return self.take_other_spelling(word, name, attached);
        };
        let wanted =
            option.get_num_args().map_or(option.get_action().takes_values().into(), |range| range.min_values());
        let mut values = self.values(word, attached, wanted)?;
        // `-genv NAME VALUE` and `-env NAME VALUE` take a second word; `-x NAME` does not.
        if let [variable] = &mut values[..]
            && ["env", "genv"].contains(&name)
            && attached.is_none()
            && !variable.as_bytes().contains(&b'=')
        {
            variable.extend(["=".into(), self.words.pop_front().unwrap_or_default()]);
        }
        if option.get_id() == "configfile" {
            self.file = values.pop();
            return Ok(());
        }
        let own = definition.get_groups().find(|group| Some(group.get_id()) == ProgramOptions::group_id().as_ref());
        let list = if own.is_some_and(|group| group.get_args().any(|id| id == option.get_id())) {
            program
        } else {
            &mut self.shared
        };
        let long = format!("--{}", option.get_long().unwrap_or_default());
        match &values[..] {
            [value] if wanted < 2 => list.push([long.as_ref(), "=".as_ref(), &**value].into_iter().collect()),
            _ => list.extend([long.into()].into_iter().chain(values)),
        }
        Ok(())
    }

    fn take_other_spelling(&mut self, word: &OsStr, name: &str, attached: Option<&[u8]>) -> Result<(), String> {
        let typed = word.display();
        let own: Vec<String> =
            match SPELLINGS.iter().find(|(names, _)| names.contains(&name)).map(|(_, meaning)| meaning) {
                Some(Meaning::Means(own)) => {
                    let wanted = usize::from(own.iter().any(|word| word.contains("{}")));
                    let value = self.values(word, attached, wanted)?.pop();
                    if wanted == 0 && value.is_some() {
                        return Err(format!("{typed}: --{name} takes no value"));
                    }
                    own.iter()
                        .map(|own| own.replace("{}", &value.clone().unwrap_or_default().to_string_lossy()))
                        .collect()
                }
                Some(Meaning::Nothing(wanted)) => self.values(word, attached, *wanted).map(|_| Vec::new())?,
                Some(Meaning::Refused(remedy)) => return Err(format!("Weft cannot honour {typed}: {remedy}")),
                None if ["h", "help", "V", "version", "info"].contains(&name) => {
                    self.shared.push(if name.starts_with('h') { "--help" } else { "--version" }.into());
                    Vec::new()
                }
                None => {
                    let tip = self.slip_for(name).map(|meant| format!("; did you mean --{meant}?")).unwrap_or_default();
                    return Err(format!("Weft's mpiexec has no option {typed}{tip}"));
                }
            };
        own.into_iter().rev().for_each(|word| self.words.push_front(word.into()));
        Ok(())
    }

    /// The option of which `name` is a mistyping. A short name is one letter away from too many others.
    fn slip_for(&self, name: &str) -> Option<String> {
        let others = SPELLINGS.iter().filter(|(_, meaning)| !matches!(meaning, Meaning::Refused(_)));
        let mut known = self
            .definition
            .get_arguments()
            .flat_map(names)
            .chain(others.flat_map(|(names, _)| names.iter().map(|name| name.to_string())));
        known.find(|known| name.len() > 4 && strsim::damerau_levenshtein(known, name) == 1)
    }
}

fn names(option: &Arg) -> impl Iterator<Item = String> {
    let long = option.get_long().into_iter().chain(option.get_all_aliases().unwrap_or_default());
    long.map(String::from).chain(option.get_short().map(String::from))
}

/// Each line is one program, in a shell's words. A line of options alone goes with the next.
fn read_programs(path: &Path) -> Result<VecDeque<OsString>, String> {
    let text = hosts::read(path).map_err(|cause| cause.to_string())?.replace("\\\n", " ");
    let mut words = VecDeque::new();
    for line in text.lines() {
        let line = shlex::split(line).ok_or_else(|| format!("a quotation does not end in `{line:.80}`"))?;
        for program in line.split(|word| word == ":").filter(|program| !program.is_empty()) {
            let mut trial = Sorter {
                definition: &definition(),
                words: program.iter().map(Into::into).collect(),
                shared: Vec::new(),
                file: None,
                in_file: true,
            };
            let has_program = trial.sort()?[0].last().is_some_and(|word| word != "--");
            words.extend(program.iter().map(OsString::from).chain(has_program.then(|| ":".into())));
        }
    }
    match words.pop_back() {
        Some(last) if last == ":" => Ok(words),
        _ => Err("it does not end in a program".into()),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parsed(line: &str) -> Result<Options, clap::Error> {
        parse(shlex::split(line).unwrap().into_iter().map(Into::into).collect())
    }

    #[test]
    fn every_launchers_spelling_of_the_count_works() {
        for line in ["-n 3 a", "-np 3 a", "--np=3 a", "-n3 a", "--n 3 a", "-c 3 a", "--oversubscribe -n 2 -n 3 a"] {
            assert_eq!(parsed(line).unwrap().programs[0].np, Some(3), "{line}");
        }
    }

    #[test]
    fn words_after_the_program_are_its_own() {
        let Options { layout, programs, .. } = parsed("-n 2 a -l -n 5 -- '' : -wdir /x -env A -1 b --help").unwrap();
        assert!(!layout.label);
        assert_eq!(programs[0].command, ["a", "-l", "-n", "5", "--", ""]);
        assert_eq!((programs[0].np, programs[1].np), (Some(2), None));
        assert_eq!((&programs[1].env[0], &programs[1].command[1]), (&"A=-1".into(), &"--help".into()));
        assert!(programs[0].wdir.is_none());
    }

    #[test]
    fn variables_for_the_job_are_gathered_from_every_program() {
        assert_eq!(parsed("-genv A : -genv B=2 -x C a : -x D=4 b").unwrap().job.genv, ["A=:", "B=2", "C", "D=4"]);
    }

    #[test]
    fn every_spelling_of_the_table_is_read_and_hides_none_of_wefts() {
        for (name, meaning) in
            SPELLINGS.iter().flat_map(|(names, meaning)| names.iter().map(move |name| (name, meaning)))
        {
            assert!(!definition().get_arguments().flat_map(names).any(|own| own == *name), "{name}");
            match parsed(&format!("-{name} 1 a")) {
                Ok(options) => assert!(
                    options.programs[0].command.ends_with(&["a".into()]) && !matches!(meaning, Meaning::Refused(_))
                ),
                Err(error) => assert!(error.to_string().contains(&format!("cannot honour -{name}:")), "{error}"),
            }
        }
    }

    #[test]
    fn mistakes_are_named_and_only_a_mistyping_gets_a_tip() {
        for (line, part) in [
            ("-n 0 a", "from 1 to"),
            ("-n -2 a", "from 1 to"),
            ("-nq 2 a", "no option -nq\n"),
            ("--report-pid a", "no option --report-pid\n"),
            ("--hostfiel f a", "did you mean --hostfile?"),
            ("--map-by ppr:2:gpu a", "--map-by ppr:2:gpu: `gpu` is not"),
            ("--map-by socket:dist a", "cannot honour `dist`"),
            ("--output xml a", "cannot honour `xml`"),
            ("-prepend-pattern %q a", "%q"),
            ("--npersocket", "needs a value"),
            ("a :", "PROGRAM"),
        ] {
            let error = parsed(line).err().unwrap();
            assert!(error.to_string().contains(part) && error.exit_code() == 2, "{line}: {error}");
        }
    }

    proptest! {
        #[test]
        fn fuzz_command_line(words in prop::collection::vec("-{0,2}(n|np|x|genv|env|mca|l|H|:|é|map-by=|output=|bind-to=|file=|)[=0-9a:,é]{0,3}", 0..8)) {
            if let Ok(options) = parse(words.into_iter().map(Into::into).collect()) {
                prop_assert!(options.programs.iter().all(|program| !program.command.is_empty()));
            }
        }
    }
}
