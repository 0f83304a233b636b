//! `guard-agent audit`. It shows receipts and does not check them: that is `verify`'s job.

mod listing;
mod summary;

use std::{
    io::{self, BufWriter, Write},
    process::ExitCode,
    thread,
};

use guard_host::receipts::own::{FOLLOW_INTERVAL, Wanted};
use listing::Listing;

use crate::{
    cli::Audit,
    record::{CallCollector, Filter, Record},
};

pub fn run(options: &Audit) -> anyhow::Result<ExitCode> {
    let wanted = Wanted {
        evidence: options.targets,
        follow: options.follow,
    };
    let mut record = Record::open(options.state.state_dir.as_deref(), wanted)?;
    let filter = Filter::new(&options.filters);
    let mut out = BufWriter::new(io::stdout().lock());
    if options.summary {
        let summary = summary::of(record.showing_progress()?, &filter)?;
        summary.write(&mut out, options.json)?;
        out.flush()?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut listing = Listing::start(out, options)?;
    let mut calls = CallCollector::default();
    loop {
        record.read(|mut entry| {
            if options.targets {
                calls.add(&filter, &mut entry);
                calls.due().try_for_each(|call| listing.call(&call))
            } else if filter.admits(entry.receipt) {
                listing.receipt(entry.line, entry.receipt)
            } else {
                Ok(())
            }
        })?;
        calls.drain().try_for_each(|call| listing.call(&call))?;
        listing.out.flush()?;
        if !options.follow {
            return Ok(ExitCode::SUCCESS);
        }
        thread::sleep(FOLLOW_INTERVAL);
    }
}
