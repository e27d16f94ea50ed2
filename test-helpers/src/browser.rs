//! Headless Chromium, driven over its DevTools pipe.

use crate::janitor::Janitor;
use crate::wait;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

const FLAGS: &str = "--headless --remote-debugging-pipe --disable-gpu --disable-quic --no-first-run --no-proxy-server \
    --disable-background-networking --disable-component-update --disable-sync --disable-dev-shm-usage";

pub struct Browser {
    pipe: BufReader<UnixStream>,
    session: Option<String>,
    calls: u64,
    /// Exceptions, refusals by the content policy, and failed loads.
    pub complaints: Vec<Value>,
    child: Child,
    _janitor: Janitor,
}

impl Browser {
    /// Runs `chromium`, or the program that CHROMIUM names.
    pub async fn open(url: &str) -> Self {
        let (janitor, (ours, theirs)) = (Janitor::new(), std::os::unix::net::UnixStream::pair().unwrap());
        let mut command = Command::new("sh");
        command.args(["-c", r#"exec "${CHROMIUM:-chromium}" "$@" 3<&0 4>&0 0</dev/null"#, "sh"]);
        command.args(FLAGS.split(' ')).arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.*");
        // Its sandbox refuses to run as root.
        command.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        command.arg(format!("--user-data-dir={}", janitor.folder().display()));
        let child = janitor.spawn(command.stdin(OwnedFd::from(theirs)).stderr(Stdio::null()));
        drop(command);
        ours.set_nonblocking(true).unwrap();
        let pipe = BufReader::new(UnixStream::from_std(ours).unwrap());
        let mut browser = Self { pipe, session: None, calls: 0, complaints: Vec::new(), child, _janitor: janitor };

        let target = browser.call("Target.createTarget", json!({"url": "about:blank"})).await;
        let attached =
            browser.call("Target.attachToTarget", json!({"targetId": target["targetId"], "flatten": true})).await;
        browser.session = attached["sessionId"].as_str().map(String::from);
        browser.call("Runtime.enable", json!({})).await;
        browser.call("Log.enable", json!({})).await;
        browser.resize(1440, 900).await;
        browser.call("Page.navigate", json!({"url": url})).await;
        browser
    }

    pub async fn call(&mut self, method: &str, parameters: Value) -> Value {
        self.calls += 1;
        let mut call = json!({"id": self.calls, "method": method, "params": parameters});
        self.session.iter().for_each(|session| call["sessionId"] = json!(session));
        self.pipe.write_all(format!("{call}\0").as_bytes()).await.expect("is Chromium installed?");
        loop {
            let mut bytes = Vec::new();
            let read = tokio::time::timeout(wait::TIMEOUT, self.pipe.read_until(0, &mut bytes)).await;
            assert!(matches!(read, Ok(Ok(1..))), "Chromium is not installed, or did not answer {method}");
            let message: Value = serde_json::from_slice(&bytes[..bytes.len() - 1]).unwrap();
            if message["id"] == self.calls {
                return message["result"].clone();
            } else if message["method"] == "Runtime.exceptionThrown" || message["params"]["entry"]["level"] == "error" {
                self.complaints.push(message);
            }
        }
    }

    pub async fn resize(&mut self, width: u64, height: u64) {
        let size = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", size).await;
    }

    pub async fn evaluate(&mut self, expression: &str) -> Value {
        self.call("Runtime.evaluate", json!({"expression": expression, "returnByValue": true})).await["result"]["value"]
            .take()
    }

    /// Waits until the first element that `selector` finds no longer shows `unwanted`.
    pub async fn until_without(&mut self, selector: &str, unwanted: &str) {
        let expression =
            format!("document.querySelector({})?.innerText.includes({})", json!(selector), json!(unwanted));
        wait::until(&format!("{selector} to lose {unwanted:?}"), async || self.evaluate(&expression).await != true)
            .await;
    }

    /// Clicks with the mouse, as a reader would.
    pub async fn click(&mut self, selector: &str) {
        let middle = "it.scrollIntoView({block: 'center'}), it = it.getBoundingClientRect(), [it.x + it.width / 2, it.y + it.height / 2]";
        let at = self.evaluate(&format!("(it => ({middle}))(document.querySelector({}))", json!(selector))).await;
        assert!(at.is_array(), "there is no {selector}");
        for kind in ["mousePressed", "mouseReleased"] {
            let event = json!({"type": kind, "x": at[0], "y": at[1], "button": "left", "clickCount": 1});
            self.call("Input.dispatchMouseEvent", event).await;
        }
    }

    /// `key` is `Tab` or `Enter`.
    pub async fn press(&mut self, key: &str) {
        let (code, text) = if key == "Tab" { (9, "") } else { (13, "\r") };
        for kind in ["keyDown", "keyUp"] {
            let event = json!({"type": kind, "key": key, "windowsVirtualKeyCode": code, "text": text});
            self.call("Input.dispatchKeyEvent", event).await;
        }
    }

    /// Saves the whole page as a PNG.
    pub async fn save(&mut self, width: u64, path: &Path) {
        let height = self.evaluate("document.documentElement.scrollHeight").await;
        self.resize(width, height.as_u64().unwrap()).await;
        let picture = self.call("Page.captureScreenshot", json!({})).await;
        std::fs::write(path, BASE64_STANDARD.decode(picture["data"].as_str().unwrap()).unwrap()).unwrap();
    }

    /// Waits until the first element that `selector` finds shows `wanted`, and returns all that it shows.
    pub async fn text_with(&mut self, selector: &str, wanted: &str) -> String {
        let expression = format!("document.querySelector({})?.innerText ?? ''", json!(selector));
        wait::until_ok(&format!("{selector} to show {wanted:?}"), async || {
            let text = self.evaluate(&expression).await.as_str().unwrap_or_default().to_owned();
            if text.contains(wanted) && !text.is_empty() { Ok(text) } else { Err((text, self.complaints.clone())) }
        })
        .await
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        drop(self.child.kill());
        drop(self.child.wait());
    }
}
