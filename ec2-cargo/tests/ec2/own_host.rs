//! `--host`: the half that needs only SSH. And the command lines that are refused.

use std::fs;
use std::path::Path;

use rustix::process::Signal;

use crate::sshd::{Sshd, generate_key};
use crate::world::{World, until};

const HOST: &str = "--host=developer@127.0.0.1";
const ENDLESS: &str = "sleep 600 & echo $! > ~/pid; echo running; wait";

#[test]
fn arguments_output_results_and_the_exit_code_make_the_trip() {
    let world = World::new(
        r#"printf '<%s>' "$@"; echo complaint >&2
        mkdir -p target/bench target/debug; echo figures > target/bench/table.md; echo > target/debug/big; exit 7"#,
    );
    let _sshd = Sshd::known_to_user(&world);
    let texts = ["--peer", "two words", "", "it's", "\"$HOME\"", "$(echo a)`echo b`", "; echo c", "*", "a\nb\\", "é!"];

    let mut run = world.start(&[&["bench", HOST], &texts[..]].concat());
    run.ends_with(7, "complaint");
    assert_eq!(run.stdout(), format!("<bench><{}>", texts.join("><")));
    assert_eq!(world.read("check out/target/ec2/bench/table.md"), "figures\n");
    assert!(!world.path("check out/target/ec2/debug").exists());
    assert_eq!(world.read("aws.log"), "");
}

#[test]
fn what_git_ignores_stays_at_home() {
    let world = World::new("find . -type f | sort");
    world.write("check out/.gitignore", "*.key\n!public.key\n/cache\n");
    world.write("check out/.git/info/exclude", "notes\n");
    for file in ["a.key", "[b].key", "c\\d.key", "public.key", "notes", "cache/x", "target/x", "src/cache/new.rs"] {
        world.write(&format!("check out/{file}"), "");
    }
    let _sshd = Sshd::known_to_user(&world);

    let mut run = world.start(&["test", HOST]);
    run.ends_with(0, "");
    assert_eq!(run.stdout(), "./.gitignore\n./dev\n./public.key\n./src/cache/new.rs\n");
}

#[test]
fn the_shell_copies_only_what_changed_and_keeps_the_build() {
    let world = World::new(
        r#"[[ $2 == first ]] && mkdir -p fuzz/target && echo > target/built && echo > fuzz/target/built
        stat -c '%i %y' same > ~/"$2"; cat edited; find . -type f | sort; echo "$2 done""#,
    );
    for file in ["same", "edited", "deleted", "fuzz/kept"] {
        world.write(&format!("check out/{file}"), "old\n");
    }
    let _sshd = Sshd::known_to_user(&world);
    let mut run = world.start(&["shell", HOST]);
    run.type_line("test first");
    run.wait_for("first done");

    // The same size and time, as after a quick edit.
    let edited = world.path("check out/edited");
    let time = edited.metadata().unwrap().modified().unwrap();
    fs::write(&edited, "new\n").unwrap();
    fs::File::open(&edited).unwrap().set_modified(time).unwrap();
    fs::remove_file(world.path("check out/deleted")).unwrap();
    run.type_line("test 'unclosed");
    run.type_line("test second");
    run.type_line("find edited -newer target/built");
    run.type_line("bash -c 'exit 3'");
    run.ends_with(3, "unclosed quote");

    let expected =
        "new\n./dev\n./edited\n./fuzz/kept\n./fuzz/target/built\n./same\n./target/built\nsecond done\nedited\n";
    assert_eq!(run.stdout().split_once("first done\n").unwrap().1, expected);
    assert_eq!(world.read("remote/first"), world.read("remote/second"));
}

#[test]
fn login_opens_a_shell_in_the_checkout() {
    let world = World::new("exit 4");
    let _sshd = Sshd::known_to_user(&world);
    world.write("remote/.bash_profile", "echo logged in");
    let mut run = world.start(&["shell", HOST]);
    run.type_line("login");
    run.wait_for("logged in");
    run.type_line("exec ./dev");
    run.wait_for("exit code 4");
    run.ends_with(4, "");
}

#[test]
fn ctrl_c_ends_the_remote_command_and_its_children() {
    let world = World::new(ENDLESS);
    let _sshd = Sshd::known_to_user(&world);
    let mut run = world.start(&["test", HOST]);
    run.wait_for("running");
    run.signal(Signal::INT);
    run.ends_with(130, "interrupted");
    until_remote_command_ends(&world);
}

#[test]
fn ctrl_c_in_the_shell_returns_to_the_prompt() {
    let world = World::new(ENDLESS);
    let _sshd = Sshd::known_to_user(&world);
    let mut run = world.start(&["shell", HOST]);
    run.type_line("test");
    run.wait_for("running");
    run.signal(Signal::INT);
    run.wait_for("exit code 130\nec2> ");
    until_remote_command_ends(&world);
    run.signal(Signal::INT);
    run.ends_with(130, "ec2> cargo ec2: interrupted");
}

#[test]
fn a_missing_rust_is_installed_or_named() {
    let world = World::new("cargo");
    let _sshd = Sshd::known_to_user(&world);
    fs::remove_file(world.path("remote/bin/cargo")).unwrap();
    world.start(&["test", HOST]).ends_with(125, "Please install these on the remote machine: rustup");

    world.script("remote/rustup", "echo installed >&2");
    world.script("remote/bin/sudo", r#"shift; "$@""#);
    world.script("remote/bin/apt-get", "[[ $* != *install*rustup ]] || ln -s ~/rustup ~/bin/cargo");
    world.start(&["test", HOST]).ends_with(0, "installed");
}

#[test]
fn a_changed_host_key_is_refused() {
    let world = World::new("");
    let _sshd = Sshd::known_to_user(&world);
    world.write("known_hosts", &format!("mine {}", generate_key(&world, "other").public));
    world.start(&["test", HOST]).ends_with(125, "Host key verification failed");
    assert!(!world.path("remote/ec2-cargo").exists());
}

#[test]
fn bad_command_lines_are_refused_before_anything_starts() {
    let world = World::new("");
    let refusals: [(&[&str], i32, &str); 11] = [
        (&["test", "--host=-v"], 2, "expected USER@HOST"),
        (&["test", "--host=me@127.0.0.1:22"], 2, "name a Host of ~/.ssh/config"),
        (&["test", HOST, "--disk=50"], 2, "cannot be used with"),
        (&["test", "--full", HOST], 2, "before the arguments for ./dev"),
        (&["test", "--allow-ssh-from=0.0.0.0/0"], 2, "the whole internet"),
        (&["test", "--allow-ssh-from=203.0.113.7/3"], 2, "or 192.0.0.0/3 for its range"),
        (&["test", "--allow-ssh-from=203.0.113.7/33"], 2, "expected an IPv4 address or range"),
        (&["test", "--lifetime=0"], 2, "10..=10080"),
        (&["cleanup", HOST], 125, "takes no --host"),
        (&["test"], 125, "nothing was rented"),
        (&["shell"], 125, "203.0.113.7/32, your public address?"),
    ];
    for (arguments, code, message) in refusals {
        world.start(arguments).ends_with(code, message);
    }
    assert_eq!(world.read("aws.log") + &world.read("ssh.log"), "");
}

fn until_remote_command_ends(world: &World) {
    let stat = Path::new("/proc").join(world.read("remote/pid").trim()).join("stat");
    until("the remote command to end", || !fs::read_to_string(&stat).is_ok_and(|stat| stat.contains("(sleep) S")));
}
