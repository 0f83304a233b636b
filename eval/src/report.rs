//! What was measured, as a table or as JSON.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use serde_json::{Value, json};

use crate::stats::{Rate, Target};

/// One line of the report.
#[derive(Debug)]
pub struct Measure {
    pub name: String,
    pub rate: Rate,
    target: Option<Target>,
    /// The rows that went wrong.
    faults: Vec<String>,
    always_listed: bool,
}

impl Measure {
    pub fn new(name: impl Into<String>, target: Option<Target>) -> Self {
        Self {
            name: name.into(),
            rate: Rate::default(),
            target,
            faults: Vec::new(),
            always_listed: false,
        }
    }

    /// For faults that a person has to read before the figure means anything.
    pub fn always_listed(mut self) -> Self {
        self.always_listed = true;
        self
    }

    /// Counts a row that should succeed, and describes it if it did not.
    pub fn count_success(&mut self, succeeded: bool, describe: impl FnOnce() -> String) {
        self.count(succeeded);
        self.faults.extend((!succeeded).then(describe));
    }

    /// Counts a row that should raise no alarm, and describes it if it did.
    pub fn count_alarm(&mut self, alarmed: bool, describe: impl FnOnce() -> String) {
        self.count(alarmed);
        self.faults.extend(alarmed.then(describe));
    }

    /// Counts a row whose fault, if any, is described under another measure.
    pub fn count(&mut self, counted: bool) {
        self.rate.total += 1;
        self.rate.count += u64::from(counted);
    }

    fn passed(&self) -> Option<bool> {
        self.target.map(|target| target.is_met_by(self.rate))
    }

    fn listed_faults(&self, all: bool) -> &[String] {
        if all || self.always_listed {
            &self.faults
        } else {
            &[]
        }
    }

    fn to_line(&self) -> String {
        let Rate { count, total } = self.rate;
        let percent = self
            .rate
            .percent()
            .map_or("-".into(), |percent| format!("{percent:.2}%"));
        let (low, high) = self.rate.interval();
        let interval = format!("{low:.2}-{high:.2}");
        let target = self
            .target
            .map(|target| target.to_string())
            .unwrap_or_default();
        let result = self
            .passed()
            .map_or("", |passed| if passed { "pass" } else { "FAIL" });
        let name = &self.name;
        let line = format!(
            "  {name:<52} {count:>5}/{total:<5} {percent:>7}  {interval:<13}  {target:<8} {result}"
        );
        line.trim_end().into()
    }

    fn to_json(&self, all_faults: bool) -> Value {
        json!({
            "name": self.name.trim(),
            "count": self.rate.count,
            "total": self.rate.total,
            "percent": self.rate.percent(),
            "interval": self.rate.interval(),
            "target": self.target.map(|target| target.to_string()),
            "passed": self.passed(),
            "faults": self.listed_faults(all_faults),
        })
    }
}

/// Each set's measures, or why it could not run.
#[derive(Default)]
pub struct Report {
    sets: Vec<(String, Result<Vec<Measure>>)>,
}

impl Report {
    pub fn add(&mut self, set: &str, measures: Result<Vec<Measure>>) {
        self.sets.push((set.into(), measures));
    }

    fn measures(&self) -> impl Iterator<Item = &Measure> {
        self.sets
            .iter()
            .flat_map(|(_, measures)| measures)
            .flatten()
    }

    /// Writes it to standard output, and returns the status to exit with.
    pub fn print(&self, as_json: bool, all_faults: bool) -> Result<ExitCode> {
        let text = if as_json {
            format!("{:#}\n", self.to_json(all_faults))
        } else {
            self.to_table(all_faults)
        };
        io::stdout().write_all(text.as_bytes())?;
        Ok(self.exit_status().into())
    }

    /// 2 if a set could not run, 1 if a target was missed.
    fn exit_status(&self) -> u8 {
        if self.sets.iter().any(|(_, measures)| measures.is_err()) {
            return 2;
        }
        self.measures()
            .any(|measure| measure.passed() == Some(false))
            .into()
    }

    /// The faults come first, so that the table is what stays on the screen.
    fn to_table(&self, all_faults: bool) -> String {
        let mut lines = Vec::new();
        for measure in self.measures() {
            let name = measure.name.trim();
            let faults = measure.listed_faults(all_faults);
            lines.extend(
                faults
                    .iter()
                    .map(|fault| format!("[{name}] {}", escaped(fault))),
            );
        }
        lines.push(format!(
            "{:55}count/of       rate  95% interval   target",
            ""
        ));
        for (set, measures) in &self.sets {
            lines.push(set.clone());
            match measures {
                Ok(measures) => lines.extend(measures.iter().map(Measure::to_line)),
                Err(error) => lines.push(format!("  ERROR, NOT MEASURED: {error:#}")),
            }
        }
        lines.join("\n") + "\n"
    }

    fn to_json(&self, all_faults: bool) -> Value {
        let sets = self.sets.iter().map(|(set, measures)| match measures {
            Ok(measures) => {
                let measures = measures.iter().map(|measure| measure.to_json(all_faults));
                json!({"set": set, "measures": measures.collect::<Value>()})
            }
            Err(error) => json!({"set": set, "error": format!("{error:#}")}),
        });
        json!({"passed": self.exit_status() == 0, "sets": sets.collect::<Value>()})
    }
}

/// Rows hold terminal escapes and invisible characters, which must be seen and not obeyed.
fn escaped(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\'' | '\\' => c.to_string(),
        _ => c.escape_debug().to_string(),
    };
    text.chars().map(escape).collect()
}

/// The start of a text, for describing a row.
pub fn excerpt(text: &str) -> String {
    text.chars().take(240).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report_with_one_miss(target: Option<Target>) -> Report {
        let mut measure = Measure::new("stopped", target);
        measure.count_success(true, || "first".into());
        measure.count_success(false, || "second".into());
        let mut report = Report::default();
        report.add("attacks", Ok(vec![measure]));
        report
    }

    #[test]
    fn only_a_missed_target_fails_the_run() {
        assert_eq!(report_with_one_miss(None).exit_status(), 0);
        assert_eq!(
            report_with_one_miss(Some(Target::AtLeast(500))).exit_status(),
            0
        );
        assert_eq!(report_with_one_miss(Some(Target::ALL)).exit_status(), 1);
    }

    #[test]
    fn a_set_that_cannot_run_fails_the_run_and_keeps_the_others() {
        let mut report = report_with_one_miss(None);
        report.add("broken", Err(anyhow::anyhow!("no such file")));
        assert_eq!(report.exit_status(), 2);
        let table = report.to_table(false);
        assert!(table.contains("NOT MEASURED: no such file") && table.contains("50.00%"));
        assert_eq!(report.to_json(false)["passed"], false);
    }

    #[test]
    fn misses_are_listed_on_request() {
        let report = report_with_one_miss(None);
        assert!(!report.to_table(false).contains("second"));
        let faults = &report.to_json(true)["sets"][0]["measures"][0]["faults"];
        assert_eq!(*faults, json!(["second"]));
    }
}
