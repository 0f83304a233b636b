use std::{
    fs,
    os::{fd::OwnedFd, unix::fs::FileExt},
};

use guard_engine::Audit;
use serde_json::Value;

use super::{bookmark::Bookmark, ring::Producer, *};
use crate::state::StateDir;

struct Rig {
    folder: tempfile::TempDir,
    files: [OwnedFd; 2],
    ring: Producer,
}

fn numbered(number: usize) -> Draft {
    note(Event::Launch, Subject::default()).saying(&number.to_string())
}

fn counting(numbers: std::ops::Range<usize>) -> Vec<String> {
    numbers.map(|it| it.to_string()).collect()
}

impl Rig {
    fn new() -> Self {
        let files = Intake::create_files().unwrap();
        Self {
            folder: tempfile::tempdir().unwrap(),
            ring: Producer::open(&files[0], 0).unwrap(),
            files,
        }
    }

    fn signer(&self) -> Intake {
        let state = StateDir::of_agent(Some(self.folder.path()));
        let writer = Writer::open(&state, Audit::APPEND_ONLY, false).unwrap();
        Intake::open(writer, &self.files[0], &self.files[1]).unwrap()
    }

    fn push(&mut self, numbers: std::ops::Range<usize>) {
        numbers.for_each(|it| assert!(self.ring.append(&numbered(it))));
    }

    fn chain(&self) -> std::path::PathBuf {
        self.folder.path().join(CURRENT_FILE)
    }

    fn details(&self) -> Vec<String> {
        let text = fs::read_to_string(self.chain()).unwrap();
        let detail = |line: &str| {
            let receipt: Value = line.parse().unwrap();
            receipt["payload"]["detail"].as_str().map(String::from)
        };
        text.lines().filter_map(detail).collect()
    }
}

#[test]
fn a_signer_killed_in_the_middle_of_a_write_repeats_and_skips_nothing() {
    for whole_lines in 0..=5 {
        let mut rig = Rig::new();
        rig.push(0..5);
        rig.signer().store(rig.ring.fill());
        // Back to the moment in which only some of the lines had been written.
        let lines = fs::read(rig.chain()).unwrap();
        let ring = ring::Consumer::open(rig.files[0].try_clone().unwrap().into()).unwrap();
        let ends = ring.read(0, rig.ring.fill().end, 5).unwrap().ends;
        let file = rig.files[1].try_clone().unwrap().into();
        let mut bookmark = Bookmark::load(file, rig.folder.path()).unwrap();
        bookmark.progress.position = 0;
        bookmark.announce(1, &lines, &ends, None).unwrap();
        let written = lines.split_inclusive(|it| *it == b'\n').take(whole_lines);
        fs::write(rig.chain(), Vec::from_iter(written).concat()).unwrap();

        rig.signer().close(Vec::new(), false).unwrap();
        assert_eq!(rig.details(), counting(0..5), "{whole_lines}");
    }
}

#[test]
fn a_full_batch_fits_its_bookmark() {
    let rig = Rig::new();
    let file = rig.files[1].try_clone().unwrap().into();
    let mut bookmark = Bookmark::load(file, rig.folder.path()).unwrap();
    let progress = &mut bookmark.progress;
    (progress.position, progress.dropped, progress.lost_reported) = (u64::MAX, u64::MAX, u64::MAX);
    progress.failing_since_ms = Some(u64::MAX);
    let (lines, ends) = ("line\n".repeat(MAX_BATCH), [u64::MAX; MAX_BATCH]);
    let announced = bookmark.announce(u64::MAX, lines.as_bytes(), &ends, Some(u64::MAX));
    announced.unwrap();
}

#[test]
fn drafts_come_out_as_they_went_in_around_the_end_of_the_ring() {
    let mut rig = Rig::new();
    let file = fs::File::from(rig.files[0].try_clone().unwrap());
    let laps = 2 * file.metadata().unwrap().len();
    let (ring, mut position) = (ring::Consumer::open(file).unwrap(), 0);
    let mut large = numbered(0);
    large.detail = Some("0123456789".repeat(10_007));
    while position < laps {
        let count = std::iter::from_fn(|| rig.ring.append(&large).then_some(())).count();
        for _ in 0..count / 2 {
            let batch = ring.read(position, rig.ring.fill().end, 1).unwrap();
            assert!(batch.drafts.iter().eq([&large]));
            position = batch.end;
            rig.ring.release(position);
        }
        assert!(count >= 2, "the ring stays full");
        while position < rig.ring.fill().end - 1_000_000 {
            position = ring.read(position, rig.ring.fill().end, 2).unwrap().end;
        }
        rig.ring.release(position);
    }
}

#[test]
fn a_damaged_ring_gives_a_gap_and_later_drafts_are_stored() {
    for (offset, bytes, words) in [(4096, [0xff; 4], "damaged"), (4101, [0x91; 4], "lost: 1")] {
        let mut rig = Rig::new();
        rig.push(0..1);
        let file = fs::File::from(rig.files[0].try_clone().unwrap());
        file.write_all_at(&bytes, offset).unwrap();
        let mut signer = rig.signer();
        signer.store(rig.ring.fill());
        rig.push(1..2);
        signer.store(rig.ring.fill());
        let details = rig.details();
        assert!(details[0].contains(words), "{details:?}");
        assert_eq!(details[1..], ["1"]);
    }
}

#[test]
fn what_cannot_be_written_at_the_end_is_kept_or_counted_for_the_next_writer() {
    let mut rig = Rig::new();
    let mut signer = rig.signer();
    fs::create_dir(rig.chain()).unwrap();
    rig.push(0..450);
    (0..7).for_each(|_| rig.ring.count_lost());
    assert!(signer.store(rig.ring.fill()).failing);
    assert!(signer.close(vec![numbered(450)], false).is_err());
    fs::remove_dir(rig.chain()).unwrap();

    for _ in 0..2 {
        rig.files = Intake::create_files().unwrap();
        rig.signer().close(Vec::new(), false).unwrap();
        let mut details = rig.details();
        assert!(details.pop().unwrap().ends_with("until now; lost: 7"));
        assert_eq!(details, counting(0..451));
    }
}

#[test]
fn a_damaged_worker_s_numbers_end_with_it() {
    let mut rig = Rig::new();
    let file = fs::File::from(rig.files[0].try_clone().unwrap());
    file.write_all_at(&[0xff; 16], 0).unwrap();
    let mut signer = rig.signer();
    let (end, lost) = (u64::MAX, u64::MAX);
    let status = signer.store(ring::Fill { end, lost });
    assert!(status.failing);

    rig.ring = Producer::open(&rig.files[0], status.position).unwrap();
    rig.push(0..1);
    rig.ring = Producer::open(&rig.files[0], status.position).unwrap();
    assert!(!signer.store(rig.ring.fill()).failing);
    signer.close(Vec::new(), false).unwrap();
    let details = rig.details();
    assert!(details[..2].iter().all(|it| it.contains("damaged")));
    assert_eq!(details[2..], ["0"]);
}
