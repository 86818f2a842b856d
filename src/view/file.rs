//! The JSON form of an allocation's files, with the names of Nomad's API.

use serde::{Deserialize, Serialize};

use crate::model::format_time;
use crate::task::FileInfo;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct FileView {
    pub name: String,
    pub is_dir: bool,
    pub size: u64,
    /// As `ls -l` prints it.
    pub file_mode: String,
    pub mod_time: String,
}

impl From<FileInfo> for FileView {
    fn from(file: FileInfo) -> Self {
        use rustix::fs::FileType;
        let kind = match FileType::from_raw_mode(file.mode) {
            FileType::Directory => 'd',
            FileType::Symlink => 'l',
            FileType::Fifo => 'p',
            FileType::Socket => 's',
            FileType::CharacterDevice => 'c',
            FileType::BlockDevice => 'b',
            FileType::RegularFile | FileType::Unknown => '-',
        };
        let bits = "rwxrwxrwx".chars().zip((0..9).rev());
        let bits = bits.map(|(letter, bit)| if file.mode >> bit & 1 == 1 { letter } else { '-' });
        Self {
            name: file.name.to_string_lossy().into_owned(),
            is_dir: file.is_dir,
            size: file.size,
            file_mode: [kind].into_iter().chain(bits).collect(),
            mod_time: format_time(file.modified),
        }
    }
}
