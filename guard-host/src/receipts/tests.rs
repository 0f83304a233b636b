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
            ring: Producer::open(&files[0], &WriterStatus::default()).unwrap(),
            files,
        }
    }

    fn writer(&self) -> Writer {
        let state = StateDir::of_agent(Some(self.folder.path()));
        Writer::open(&state, Audit::APPEND_ONLY, false).unwrap()
    }

    fn signer(&self) -> Intake {
        Intake::open(self.writer(), &self.files[0], &self.files[1]).unwrap()
    }

    /// As `wrap` has it.
    fn with_queue_file() -> (Self, std::path::PathBuf) {
        let mut rig = Self::new();
        let copy = QueueFile::create(&rig.writer()).unwrap();
        let path = copy.path.clone();
        rig.files[1] = copy.bookmark().unwrap();
        rig.ring = rig.ring.copied_to(Some(copy));
        (rig, path)
    }

    /// Drops the ring and its files as a kill would, and has the next process start and end.
    fn start_afresh(&mut self) {
        self.files = Intake::create_files().unwrap();
        self.ring = Producer::open(&self.files[0], &WriterStatus::default()).unwrap();
        self.signer().close(Vec::new(), false).unwrap();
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
    (progress.no_room, progress.failing_since_ms) = (u64::MAX, Some(u64::MAX));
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
fn a_damaged_ring_gives_a_bound_that_is_never_too_low_and_later_drafts_are_stored() {
    let mut record = Vec::new();
    record::encode(&note(Event::Gap, Subject::default()), &mut record);
    assert!(record.len() >= record::MIN_BYTES);
    record::encode(&numbered(0), &mut record);
    let over_three = (3 * record.len() as u32 - 5).to_le_bytes();
    let damages: [(u64, &[u8]); 4] = [
        (4096, &[0xff; 4]),
        (4096, &[0; 4]),
        (4096, &over_three),
        (4101, &[0x91; 4]),
    ];
    for (offset, bytes) in damages {
        let mut rig = Rig::new();
        rig.push(0..5);
        let file = fs::File::from(rig.files[0].try_clone().unwrap());
        file.write_all_at(bytes, offset).unwrap();
        let mut signer = rig.signer();
        signer.store(rig.ring.fill());
        rig.push(5..6);
        signer.store(rig.ring.fill());
        let details = rig.details();
        let (_, most) = details[0].split_once("damaged; lost: at most ").unwrap();
        let kept = details.len() - 1;
        assert!(kept + most.parse::<usize>().unwrap() >= 6, "{details:?}");
        assert_eq!(details[1..], counting(6 - kept..6));
        assert!(kept > 0);
    }
}

#[test]
fn losses_after_damage_are_not_hidden_by_those_before() {
    let mut rig = Rig::new();
    (0..7).for_each(|_| rig.ring.count_lost());
    rig.signer().store(rig.ring.fill());
    let file = fs::File::from(rig.files[0].try_clone().unwrap());
    file.write_all_at(&[0xff; 16], 0).unwrap();
    let mut signer = rig.signer();
    rig.ring = Producer::open(&rig.files[0], &signer.status()).unwrap();
    (0..3).for_each(|_| rig.ring.count_lost());
    signer.store(rig.ring.fill());
    let details = rig.details();
    let counts = details.iter().filter_map(|text| text.split_once("lost: "));
    let counts = Vec::from_iter(counts.map(|(_, count)| count));
    assert!(matches!(counts[..], ["7", _, "3"]), "{details:?}");
}

#[test]
fn a_queue_file_stays_small_and_is_signed_once_after_its_owner_has_gone() {
    let (mut rig, path) = Rig::with_queue_file();
    let mut signer = rig.signer();
    for round in 0..20 {
        let fill = rig.ring.fill();
        rig.push(10 * round..10 * (round + 1));
        rig.ring.release(signer.store(fill).position);
    }
    assert!(path.metadata().unwrap().len() < 4096 + rig.ring.fill().end / 4);
    let withdrawn = rig.ring.fill().end;
    rig.push(999..1000);
    rig.ring.withdraw(withdrawn);
    rig.push(200..450);
    (0..2).for_each(|_| rig.ring.count_lost());

    let [ring, bookmark] = Intake::create_files().unwrap();
    let mut rival = Intake::open(rig.writer(), &ring, &bookmark).unwrap();
    rival.close(Vec::new(), false).unwrap();
    assert_eq!(rig.details(), counting(0..190));

    drop(signer);
    // Another test's child may hold the lock between its fork and its exec.
    let left = fs::File::open(&path).unwrap();
    rig.start_afresh();
    left.lock().and_then(|()| left.unlock()).unwrap();
    rig.start_afresh();
    let mut details = rig.details();
    assert!(details.pop().unwrap().ends_with("lost: 2"));
    assert_eq!(details, counting(0..450));
    assert!(!path.exists());
}

#[test]
fn a_queue_file_that_a_power_cut_has_cut_short_gives_gaps() {
    let (mut rig, path) = Rig::with_queue_file();
    rig.push(0..3);
    let mut bytes = fs::read(&path).unwrap();
    let boot = procfs::sys::kernel::random::boot_id().unwrap();
    let at = memchr::memmem::find(&bytes, boot.as_bytes()).unwrap();
    bytes[at] = b'x';
    bytes.pop();
    fs::remove_file(&path).unwrap();
    fs::write(&path, bytes).unwrap();
    rig.start_afresh();
    let details = rig.details();
    assert_eq!(details[..2], counting(0..2));
    assert!(details[2].contains("lost: at most") && details[3].contains("power cut"));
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

    rig.ring = Producer::open(&rig.files[0], &status).unwrap();
    rig.push(0..1);
    rig.ring = Producer::open(&rig.files[0], &status).unwrap();
    assert!(!signer.store(rig.ring.fill()).failing);
    signer.close(Vec::new(), false).unwrap();
    let details = rig.details();
    assert!(details[..2].iter().all(|it| it.contains("damaged")));
    assert_eq!(details[2..], ["0"]);
}

#[test]
fn signing_is_urgent_while_it_is_more_than_a_batch_behind() {
    let mut rig = Rig::new();
    let mut signer = rig.signer();
    signer.writer.audit.sync = false;
    rig.push(0..MAX_BATCH + 1);
    assert!(signer.store(rig.ring.fill()).is_urgent);
    assert!(!signer.store(rig.ring.fill()).is_urgent);
}
