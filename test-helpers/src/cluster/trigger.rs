//! A real trigger, compiled against Cassandra's jars.

use super::{Cluster, install};
use crate::tools::run;
use std::fs;
use std::process::Command;

impl Cluster {
    /// Gives every node the class of `Scribble.java`, and returns its name for CREATE TRIGGER.
    pub fn install_trigger(&self) -> &'static str {
        let [source, class] = ["Scribble.java", "Scribble.class"].map(|name| self.janitor.folder().join(name));
        fs::write(&source, include_str!("Scribble.java")).unwrap();
        let class_path = format!("{}/*", install::jars(self.version()).display());
        let options = ["-J-XX:TieredStopAtLevel=1", "-proc:none", "-Xlint:all,-path,-classfile", "-Werror"];
        run(Command::new(install::jdk(self.version()).join("bin/javac"))
            .args(options)
            .args(["-cp", &class_path])
            .arg(source));
        // A node's `conf` is on its class path.
        for member in self.members.lock().unwrap().iter() {
            fs::copy(&class, member.home.folder.join("conf/Scribble.class")).unwrap();
        }
        "Scribble"
    }
}
