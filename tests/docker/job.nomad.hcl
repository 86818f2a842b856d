# One job for both Nomad and hostler, with as many settings as go together.
variable "image" {
  type = string
}

variable "host_dir" {
  type = string
}

job "same" {
  type = "batch"

  group "main" {
    restart {
      attempts = 0
    }

    network {
      port "http" {
        to = 8080
      }
    }

    task "web" {
      driver = "docker"
      user   = "12:34"

      env {
        GREETING = "hello from ${NOMAD_TASK_NAME}"
      }

      resources {
        cpu    = 500
        memory = 64
      }

      config {
        image      = var.image
        entrypoint = ["/bin/sh", "-c"]
        command    = "until [ -e /local/go ]; do sleep 0.1; done"
        args       = ["${NOMAD_TASK_DIR}/a b"]
        work_dir   = "/local"
        hostname   = "box"
        group_add  = ["56"]
        ports      = ["http"]

        dns_servers        = ["203.0.113.1"]
        dns_search_domains = ["example.test"]
        dns_options        = ["ndots:2"]
        extra_hosts        = ["peer:203.0.113.2"]
        mac_address        = "02:42:ac:11:ff:01"

        cap_add           = ["net_admin"]
        cap_drop          = ["mknod", "chown"]
        readonly_rootfs   = true
        security_opt      = ["no-new-privileges"]
        ipc_mode          = "private"
        init              = true
        interactive       = true
        cpu_hard_limit    = true
        cpuset_cpus       = "0"
        memory_hard_limit = 128
        pids_limit        = 50
        shm_size          = 1048576

        volumes = ["local/data:/data", "${var.host_dir}:/host:ro"]

        labels {
          team = "a"
        }

        sysctl = {
          "net.core.somaxconn" = "512"
        }

        ulimit {
          nofile = "256:512"
        }

        healthchecks {
          disable = true
        }

        mount {
          type     = "bind"
          source   = "local"
          target   = "/bound"
          readonly = true
        }

        mount {
          type   = "tmpfs"
          target = "/scratch"

          tmpfs_options {
            size = 100000
          }
        }

        mount {
          target = "/anonymous"

          volume_options {
            no_copy = true
          }
        }

        devices {
          host_path      = "/dev/zero"
          container_path = "/dev/nothing"
        }
      }
    }
  }
}
