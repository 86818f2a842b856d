//! A container's services: its own address, and a script inside it.

use hostler::config::{JobFile, JobVariables};
use serde_json::json;

use crate::rig::Rig;
use crate::support::DEADLINE;

const JOB: &str = r#"job "test" {
  group "main" {
    network {
      port "http" { to = 8080 }
    }
    task "work" {
      driver = "docker"
      config {
        image   = "IMAGE"
        command = "/bin/sh"
        args    = ["-c", "hostname -i > /local/index.html; exec busybox httpd -f -p 8080 -h /local"]
        ports   = ["http"]
      }
      service {
        name         = "web"
        port         = "http"
        address_mode = "driver"
        check {
          name         = "page"
          type         = "http"
          path         = "/"
          address_mode = "driver"
          interval     = "1s"
          timeout      = "50s"
        }
        check {
          name     = "address"
          type     = "script"
          command  = "/bin/sh"
          args     = ["-c", "grep . /local/index.html"]
          interval = "1s"
          timeout  = "50s"
        }
      }
    }
  }
}"#;

#[test]
fn a_containers_own_address_is_registered_and_checked_under_the_next_host_too() {
    let mut rig = Rig::new(json!({}));
    let file = rig.sandbox.write("job.hcl", JOB.replace("IMAGE", &rig.image.name));
    rig.host().tasks().run(&JobFile::load(file, &JobVariables::default()).unwrap().job).unwrap();
    for _ in 0..2 {
        let services = rig.host().services();
        let found =
            services.wait_until("web", DEADLINE, |all| all.iter().any(|it| it.is_healthy()));
        let web = found.unwrap_or_else(|| panic!("{:#?}", services.list())).remove(0);
        assert_eq!((&*web.address, web.port), (web.checks[1].output.trim(), 8080));
        rig.stop();
        rig.start();
    }
    let task = rig.host().tasks().find("work").unwrap();
    task.kill().unwrap();
    task.wait();
    assert_eq!(rig.host().services().list(), []);
}
