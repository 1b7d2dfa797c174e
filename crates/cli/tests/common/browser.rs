//! How a real browser lays out a page, on a desktop and on a phone.

use std::fs;
use std::process::Command;

use super::{Scratch, text};

const WIDTHS: [u32; 5] = [320, 390, 720, 900, 1280];

/// Reports what sticks out of the window or of its box, and each pair of labels that touch.
const INSPECTOR: &str = r#"<body><script>
onload = () => {
  const faults = [];
  for (const frame of document.querySelectorAll("iframe")) {
    const page = frame.contentDocument, width = page.documentElement.clientWidth;
    const fault = (what, it) => faults.push(`${frame.width}: ${what}: ${it.textContent.slice(0, 40)}`);
    for (const it of page.querySelectorAll("td, pre, p, dd, text, .trend small")) {
      const box = it.getBoundingClientRect(), around = (it.closest("section") ?? page.documentElement).getBoundingClientRect();
      if (box.left < 0 || box.right > Math.min(width, around.right) + 1) fault("sticks out", it);
      if (it.tagName != "text" && it.scrollWidth > it.clientWidth + 1) fault("is clipped", it);
    }
    const labels = [...page.querySelectorAll("text, .trend small")].map(it => [it, it.getBoundingClientRect()]).filter(it => it[1].width > 0);
    labels.forEach(([it, a], index) => labels.slice(index + 1).forEach(([, b]) => {
      if (a.left < b.right + 2 && b.left < a.right + 2 && a.top < b.bottom && b.top < a.bottom) fault("touches", it);
    }));
    const drawn = [...page.querySelectorAll(SHAPES)].map(it => it.getBoundingClientRect());
    faults.push(`${drawn.filter(it => it.width >= 1 && it.height >= 1).length} shapes`);
  }
  document.body.textContent = `RESULT ${faults.join(", ")} END`;
};
</script>"#;

/// Each page comes with how many visible elements the selector `shapes` must find in it.
pub fn expect_layout(pages: &[(String, u32)], shapes: &str) {
    let (scratch, mut frames, mut expected) = (Scratch::new(), String::new(), Vec::new());
    for (number, (page, count)) in pages.iter().enumerate() {
        fs::write(scratch.path(&format!("{number}.html")), page).unwrap();
        for width in WIDTHS {
            frames +=
                &format!(r#"<iframe src="{number}.html" width="{width}" height="9000"></iframe>"#);
            expected.push(format!("{count} shapes"));
        }
    }
    let inspector = INSPECTOR.replace("SHAPES", &format!("{shapes:?}"));
    fs::write(scratch.path("all.html"), inspector + &frames).unwrap();
    let browser = Command::new("chromium")
        .args(["--headless", "--disable-background-networking"])
        // Chromium's sandbox does not start as root, which the real-Slurm tests need.
        .args(
            rustix::process::geteuid()
                .is_root()
                .then_some("--no-sandbox"),
        )
        .args(["--allow-file-access-from-files", "--dump-dom"])
        .arg(format!(
            "--user-data-dir={}",
            scratch.path("profile").display()
        ))
        .arg(scratch.path("all.html"))
        .env("HOME", scratch.path("home"))
        .output();
    let Ok(output) = browser else {
        return eprintln!("skipped: needs chromium");
    };
    let (seen, expected) = (
        text(&output.stdout),
        format!("RESULT {} END", expected.join(", ")),
    );
    assert!(seen.contains(&expected), "{seen}");
}
