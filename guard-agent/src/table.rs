//! Prints rows under each other, each column as wide as its widest cell.

use std::io::{self, Write};

/// A wider cell pushes its own row along, so that one server's long name does not widen them all.
const MAX_WIDTH: usize = 64;

pub fn write_table<const N: usize>(out: &mut impl Write, rows: &[[String; N]]) -> io::Result<()> {
    let mut widths = [0; N];
    for row in rows {
        for (width, cell) in widths.iter_mut().zip(row) {
            if let chars @ ..=MAX_WIDTH = cell.chars().count() {
                *width = chars.max(*width);
            }
        }
    }
    for row in rows {
        let cells = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}  "));
        writeln!(out, "{}", cells.collect::<String>().trim_end())?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_very_wide_cell_stays_whole_and_widens_no_other_row() {
        let (long, mut out) = ("x".repeat(MAX_WIDTH + 1), Vec::new());
        let rows = [["TOOL", "COUNT"], [&long, "1"], ["ls", "2"]];
        write_table(&mut out, &rows.map(|row| row.map(String::from))).unwrap();
        let expected = format!("TOOL  COUNT\n{long}  1\nls    2\n");
        assert_eq!(String::from_utf8(out).unwrap(), expected);
    }
}
