# Two web servers. Each answers /cgi-bin/row with its release and the database's row.
variable "release" {
  type = string
}

# A broken release starts, and has neither its pages nor a passing check.
variable "broken" {
  default = false
}

job "web" {
  group "web" {
    count          = 2
    shutdown_delay = "2s"

    update {
      max_parallel      = 1
      min_healthy_time  = "500ms"
      healthy_deadline  = var.broken ? "2s" : "2m"
      progress_deadline = "0s"
      auto_revert       = true
    }

    restart {
      attempts = 10
      delay    = "100ms"
    }

    network {
      port "http" {}
    }

    service {
      name     = "web"
      provider = "nomad"
      port     = "http"

      check {
        type     = "http"
        path     = "/release"
        interval = "1s"
        timeout  = "2s"

        check_restart {
          limit = 2
          grace = var.broken ? "1m" : "3s"
        }
      }
    }

    task "web" {
      driver       = "raw_exec"
      kill_timeout = "200ms"

      config {
        command = "/bin/sh"
        args = ["-c", <<-SCRIPT
          echo $$ >>local/starts
          exec busybox httpd -f -p $NOMAD_ADDR_http -h ${var.broken ? "tmp" : "local"}
        SCRIPT
        ]
      }

      template {
        destination = "local/release"
        data        = var.release
      }

      template {
        destination = "local/cgi-bin/row"
        perms       = "755"
        change_mode = "noop"
        data        = <<-SCRIPT
          #!/bin/sh
          printf 'Content-Type: text/plain\r\n\r\n${var.release} '
          {{ range nomadService "db" }}busybox wget -Y off -qO- http://{{ .Address }}:{{ .Port }}/row{{ end }}
        SCRIPT
      }

      resources {
        memory = 32
      }
    }
  }
}
