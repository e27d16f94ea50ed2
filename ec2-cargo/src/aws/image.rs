//! Finds Canonical's newest Ubuntu 24.04 image for an instance type.

use anyhow::{Context, Result};

use super::client::{Aws, list, text};

/// Anyone can publish an image under any name, so the owner is part of the search.
const CANONICAL: &str = "099720109477";

pub struct Image {
    pub id: String,
    pub root_device: String,
}

pub fn newest(aws: &Aws, instance_type: &str) -> Result<Image> {
    let types = aws.ec2("describe-instance-types", &[&format!("--instance-types={instance_type}")])?;
    let architecture = list(&types["InstanceTypes"][0]["ProcessorInfo"], "SupportedArchitectures")
        .iter()
        .find_map(|architecture| match architecture.as_str()? {
            "x86_64" => Some("amd64"),
            "arm64" => Some("arm64"),
            _ => None,
        })
        .with_context(|| format!("Ubuntu does not run on {instance_type}"))?;

    let name = format!("Name=name,Values=ubuntu/images/hvm-ssd-gp3/ubuntu-noble-24.04-{architecture}-server-*");
    let images =
        aws.ec2("describe-images", &["--owners", CANONICAL, "--filters", &name, "Name=state,Values=available"])?;
    let image = list(&images, "Images")
        .iter()
        // A name ends in the date of its release.
        .max_by_key(|image| image["Name"].as_str())
        .with_context(|| format!("this region has no Ubuntu 24.04 image for {architecture}"))?;
    Ok(Image { id: text(image, "/ImageId")?.to_owned(), root_device: text(image, "/RootDeviceName")?.to_owned() })
}
