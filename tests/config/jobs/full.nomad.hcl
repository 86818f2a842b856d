variable "greeting" {
  type    = string
  default = "hello"
}

variable "ports" {
  type    = map(number)
  default = { admin = 9000, http = 8080 }
}

variables {
  copies = 2
}

locals {
  banner = "${local.shout}, world"
  shout  = upper(var.greeting)
}

job "web" {
  type        = "batch"
  datacenters = ["dc1"]

  meta {
    owner = "ops"
  }

  spread {
    attribute = "${node.datacenter}"
  }

  group "front" {
    count = var.copies
    meta  = { "a.b" = 1 }

    restart {
      attempts = 5
      delay    = "2s"
    }

    network {
      port "metrics" {}

      dynamic "port" {
        for_each = var.ports
        labels   = [port.key]
        content {
          static = port.value
          to     = port.value + 1
        }
      }
    }

    task "server" {
      driver       = "docker"
      user         = "nobody"
      leader       = true
      kill_timeout = "20s"
      kill_signal  = "SIGTERM"

      config {
        image  = "busybox:1"
        args   = ["${NOMAD_TASK_DIR}/x", local.banner, "$${HOME}", "${env["a.b"]}", attr.kernel.name]
        labels = { team = "infra" }

        mount {
          target = "/a"
        }
        mount {
          target = "/b"
        }
      }

      env {
        NODE    = "${node.unique.name}-${meta.rack}"
        NUMBER  = 1.5
        SCRIPT  = <<-EOT
          %{ for name, port in var.ports ~}
          ${name}=${port}
          %{ endfor ~}
          done
        EOT
        LINES   = <<-EOT
          head
            %{ if true }
            inside

            %{ endif }
          %{~ for n in [1, 2] ~} ${n} %{~ endfor }
          tail $${x} %%{y}
        EOT
        NESTED  = <<-EOT
          head ${var.greeting}

            %{ if true }
            inside
            %{ endif }
          tail
        EOT
        PLAIN   = <<EOT
  kept "${var.greeting}" \n
EOT
        FORMAT  = format("%s|%5d|%-4s|%03d|%.2f|%q|%v|%x|%t|%%", "a", 42, "b", 7, 1.5, "q", [1], 255, true)
        LISTS   = jsonencode([compact(["a", ""]), distinct([1, 1, 2]), flatten([[1], [[2]]]), reverse("12"), sort(["b", "a"]), slice([1, 2, 3], 1, 2), range(1, 7, 2), range(2), element(["a", "b"], 3), contains(["a"], "a"), coalescelist([], [1]), chunklist([1, 2, 3], 2), setunion(["b"], ["a"]), setintersection(["a", "b"], ["b"]), formatlist("%s=%s", ["a", "b"], "c")])
        MAPS    = jsonencode([keys(var.ports), values(var.ports), lookup(var.ports, "x", 1), merge({ a = 1 }, { a = 2, b = 3 }), zipmap(["a"], [1]), { for k, v in var.ports : v => k if v > 8080 }, [{ a = 1 }, { a = 2 }][*].a])
        STRINGS = join("|", concat(split(",", "a,b"), [chomp("a\n"), indent(2, "a\nb"), replace("aXa", "a", "b"), strrev("ab"), title("ab cd"), trim("xax", "x"), trimprefix("ab", "a"), trimsuffix("ab", "b"), trimspace(" a "), urlencode("a b&c"), basename("/a/b"), dirname("/a/b"), sha256("a"), base64encode("ab"), base64decode("YWI=")]))
        NUMBERS = jsonencode([ceil(1.2), floor(-1.2), pow(2, 10), signum(-3), parseint("ff", 16), 7 / 2, 7 % 2, try(var.ports.none, 5), can(var.ports.http)])
      }

      restart {
        mode = "delay"
      }

      logs {
        max_files = 3
      }

      resources {
        cpu        = 250
        memory     = 64
        memory_max = 128

        device "nomad/file/mock" {
          count = 2
          constraint {
            attribute = "${device.attr.size}"
            operator  = ">="
            value     = "2 KiB"
          }
          constraint {
            attribute = "${device.model}"
            regexp    = "mo.*"
          }
        }
      }
    }
  }

  task "storage" {
    driver = "raw_exec"

    config {
      command = "/bin/plugin"
    }

    csi_plugin {
      id             = "disk"
      type           = "node"
      health_timeout = "1m"
    }
  }
}
