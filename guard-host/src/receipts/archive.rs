//! The files that rotation leaves: `receipts-<last sequence number>.jsonl`, then the same in gzip.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Read},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    time::Duration,
};

use flate2::{Compression, bufread::MultiGzDecoder, write::GzEncoder};

use super::clock::{History, date_of};

const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];

pub fn path(directory: &Path, last_sequence: u64) -> PathBuf {
    directory.join(format!("receipts-{last_sequence:012}.jsonl"))
}

fn compressed(plain: &Path) -> PathBuf {
    plain.with_added_extension("gz")
}

/// Oldest first, and each once, even while it is being compressed.
pub fn list(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let found = numbered(directory)?.into_iter();
    Ok(found.map(|(_, path)| path).collect())
}

/// The same, each with its last sequence number.
pub fn numbered(directory: &Path) -> io::Result<Vec<(u64, PathBuf)>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        let name = entry.file_name();
        let number = name.to_str().and_then(|name| {
            name.strip_prefix("receipts-")?
                .trim_end_matches(".gz")
                .strip_suffix(".jsonl")
        });
        found.extend(
            number
                .and_then(|number| number.parse::<u64>().ok())
                .map(|number| (number, entry.path())),
        );
    }
    found.sort();
    found.dedup_by_key(|(number, _)| *number);
    Ok(found)
}

/// Opens a file, which may have been compressed since it was listed.
pub fn open(path: &Path) -> io::Result<File> {
    File::open(path).or_else(|error| File::open(compressed(path)).map_err(|_| error))
}

/// Reads plain or gzip content, whatever the file is called.
pub fn reader<'a>(source: impl Read + 'a) -> io::Result<Box<dyn BufRead + 'a>> {
    let mut source = BufReader::with_capacity(64 << 10, source);
    Ok(if source.fill_buf()?.starts_with(GZIP_MAGIC) {
        Box::new(BufReader::new(MultiGzDecoder::new(source)))
    } else {
        Box::new(source)
    })
}

/// Compresses every archive that is still plain, including what a crash has left.
pub fn compress_all(directory: &Path) -> io::Result<()> {
    let plain = list(directory)?
        .into_iter()
        .filter(|path| path.extension().is_some_and(|end| end == "jsonl"));
    for path in plain {
        // Another process is at it, or has finished.
        let Some(mut source) = File::open(&path)
            .ok()
            .filter(|file| file.try_lock().is_ok() && path.exists())
        else {
            continue;
        };
        let temporary = directory.join(format!(
            ".{}.new",
            path.file_name().unwrap_or_default().display()
        ));
        let mut options = File::options();
        options
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600)
            .custom_flags(libc::O_NOFOLLOW);
        let mut encoder = GzEncoder::new(options.open(&temporary)?, Compression::fast());
        let written =
            io::copy(&mut source, &mut encoder).and_then(|_| encoder.finish()?.sync_all());
        written.inspect_err(|_| drop(fs::remove_file(&temporary)))?;
        fs::rename(&temporary, compressed(&path))?;
        File::open(directory)?.sync_all()?;
        fs::remove_file(&path)?;
    }
    Ok(())
}

/// The oldest archives, as far as they are past their retention.
pub fn expired(directory: &Path, retention: Duration, clock: &History) -> io::Result<Vec<PathBuf>> {
    let has_expired = |(number, path): &(u64, PathBuf)| {
        date_of(path).is_some_and(|date| clock.has_expired(*number, date, retention))
    };
    let expired = numbered(directory)?.into_iter().take_while(has_expired);
    Ok(expired.map(|(_, path)| path).collect())
}
