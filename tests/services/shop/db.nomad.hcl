# A database of one row, which its first allocation writes to the volume.
variable "revision" {
  default = "1"
}

job "db" {
  group "db" {
    update {
      min_healthy_time = "200ms"
    }

    network {
      port "db" {}
    }

    volume "data" {
      type            = "csi"
      source          = "db"
      access_mode     = "single-node-writer"
      attachment_mode = "file-system"
    }

    service {
      name     = "db"
      provider = "nomad"
      port     = "db"

      check {
        type     = "tcp"
        interval = "1s"
        timeout  = "5s"
      }
    }

    task "db" {
      driver      = "exec"
      kill_signal = "SIGKILL"

      config {
        command = "/bin/busybox"
        args = ["sh", "-c", <<-SCRIPT
          [ -s /data/row ] || echo $NOMAD_ALLOC_ID >/data/row
          exec /bin/busybox httpd -f -p $NOMAD_ADDR_db -h /data
        SCRIPT
        ]
      }

      env {
        REVISION = var.revision
      }

      volume_mount {
        volume      = "data"
        destination = "/data"
      }

      resources {
        memory = 32
      }
    }
  }
}
