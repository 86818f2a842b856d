//! The commands, snippets and links of the README and `docs/`. These need root.
#![cfg(all(
    feature = "cli",
    feature = "cluster",
    feature = "csi",
    feature = "devices",
    feature = "docker",
    feature = "qemu",
    feature = "rkt"
))]

mod conforms;
#[path = "../support/hosting.rs"]
mod hosting;
mod pages;
#[allow(dead_code)]
#[path = "../tasks/rig.rs"]
mod rig;
mod scene;
#[allow(dead_code)] // The suite `cluster` uses the rest.
#[path = "../cluster/servers.rs"]
mod servers;
mod shell;
mod snippets;
#[path = "../support/mod.rs"]
mod support;

use std::collections::BTreeSet;

#[test]
fn every_block_is_of_a_kind_that_is_tested() {
    // `text` is output, or a drawing.
    let tested = ["sh", "hcl", "toml", "rust", "rust,no_run", "text"];
    for block in pages::all().iter().flat_map(|page| &page.blocks) {
        assert!(tested.contains(&&*block.language), "{}: nothing tests it", block.place);
    }
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let pages = pages::all();
    let mut broken = Vec::new();
    for page in &pages {
        for link in page.links().filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let path =
                if file.is_empty() { page.path.clone() } else { page.path.with_file_name(file) };
            let has_anchor = |path| {
                let mut target = pages.iter().filter(|page| page.path == path);
                anchor.is_empty() || target.any(|page| page.anchors().any(|it| it == anchor))
            };
            if !path.canonicalize().is_ok_and(has_anchor) {
                broken.push(format!("{}: {link}", page.name));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_readme_lists_every_page() {
    let pages = pages::all();
    let linked: BTreeSet<_> = pages[0].links().collect();
    for page in &pages[1..] {
        assert!(linked.contains(&*page.name), "{}", page.name);
    }
}
