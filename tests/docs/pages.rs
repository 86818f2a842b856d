//! Reads the manual.

use std::fs;
use std::path::PathBuf;

use crate::support::peers;

pub struct Page {
    /// From the repository's root.
    pub name: String,
    pub path: PathBuf,
    pub blocks: Vec<Block>,
    /// The lines outside its blocks.
    prose: Vec<String>,
}

/// What stands between two fences.
pub struct Block {
    /// `FILE:LINE`.
    pub place: String,
    pub language: String,
    pub text: String,
}

/// The README, and then each page of `docs/`.
pub fn all() -> Vec<Page> {
    let files = fs::read_dir(peers::repository("docs")).unwrap();
    let names = files.map(|file| format!("docs/{}", file.unwrap().file_name().display()));
    let names = names.filter(|name| name.ends_with(".md"));
    ["README.md".to_owned()].into_iter().chain(names).map(Page::read).collect()
}

/// Every block in a language. There is at least one.
pub fn blocks(language: &str) -> Vec<Block> {
    let all = all().into_iter().flat_map(|page| page.blocks);
    let found: Vec<_> = all.filter(|it| it.language.split(',').next() == Some(language)).collect();
    assert!(!found.is_empty(), "no {language} block");
    found
}

impl Page {
    fn read(name: String) -> Self {
        let path = peers::repository(&name).canonicalize().unwrap();
        let text = fs::read_to_string(&path).unwrap();
        let (mut blocks, mut prose, mut lines) = (Vec::new(), Vec::new(), text.lines().zip(1..));
        while let Some((line, number)) = lines.next() {
            let Some(language) = line.trim_start().strip_prefix("```") else {
                prose.push(line.to_owned());
                continue;
            };
            let inside = lines.by_ref().take_while(|(line, _)| line.trim() != "```");
            let text = inside.map(|(line, _)| format!("{line}\n")).collect();
            blocks.push(Block {
                place: format!("{name}:{number}"),
                language: language.into(),
                text,
            });
        }
        Self { name, path, blocks, prose }
    }

    pub fn links(&self) -> impl Iterator<Item = &str> {
        let starts = self.prose.iter().flat_map(|line| line.split("](").skip(1));
        starts.filter_map(|rest| Some(rest.split_once(')')?.0))
    }

    /// What a link calls each heading.
    pub fn anchors(&self) -> impl Iterator<Item = String> {
        self.prose.iter().filter(|line| line.starts_with('#')).map(|heading| {
            let words = heading.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
            words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
        })
    }
}
