//! The real `cargo ec2`, `aws`, `ssh` and `rsync`, against moto and an sshd on loopback.

mod cloud;
mod own_host;
mod rented;
mod sshd;
mod world;
