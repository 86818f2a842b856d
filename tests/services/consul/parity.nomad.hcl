# SERVED is a port of the test's server.
job "parity" {
  update {
    max_parallel = 0
  }

  group "main" {
    meta {
      tier = "front"
    }
    network {
      port "served" {
        static           = SERVED
        ignore_collision = true
      }
      port "http" {
        static = 21001
        to     = 80
      }
    }
    service {
      provider = "nomad"
      port     = "http"
      tags     = ["b", "a", "${NOMAD_META_tier}", "${NOMAD_GROUP_NAME}-${NOMAD_ALLOC_INDEX}"]
      check {
        name      = "closed"
        type      = "tcp"
        interval  = "1s"
        timeout   = "30s"
        on_update = "ignore"
      }
    }
    service {
      provider = "nomad"
      name     = "no-port"
    }

    task "work" {
      driver = "raw_exec"
      config {
        command = "/bin/sleep"
        args    = ["1000"]
      }
      env {
        COLOUR = "blue"
      }
      service {
        provider = "nomad"
        name     = "${TASK}-api"
        address  = "127.0.0.1"
        port     = "served"
        tags     = ["${COLOUR}"]
        check {
          type     = "http"
          path     = "/200"
          interval = "1s"
          timeout  = "30s"
        }
        check {
          name     = "busy"
          type     = "http"
          path     = "/429"
          method   = "POST"
          interval = "1s"
          timeout  = "30s"
        }
        check {
          name     = "moved"
          type     = "http"
          path     = "/to/304"
          interval = "1s"
          timeout  = "30s"
        }
      }
      service {
        provider = "nomad"
        name     = "number"
        port     = "http"
      }
    }
  }

  group "consul" {
    network {
      port "served" {
        static           = SERVED
        ignore_collision = true
      }
      port "web" {
        static = 21002
      }
    }
    service {
      name                = "site"
      port                = "web"
      tags                = ["z", "edge"]
      enable_tag_override = true
      meta {
        version = "7"
        node    = "${node.datacenter}"
      }
      tagged_addresses {
        wan    = "127.0.0.9"
        public = "127.0.0.8:443"
      }
      weights {
        passing = 5
        warning = 2
      }
      check {
        name     = "shut"
        type     = "tcp"
        interval = "1s"
        timeout  = "30s"
        notes    = "nothing listens"
      }
      check {
        name     = "script"
        type     = "script"
        task     = "work"
        command  = "/bin/sh"
        args     = ["-c", "echo ${NOMAD_TASK_NAME}; exit 1"]
        interval = "1s"
        timeout  = "30s"
      }
    }

    task "work" {
      driver = "raw_exec"
      config {
        command = "/bin/sleep"
        args    = ["1000"]
      }
      service {
        name    = "page"
        address = "127.0.0.1"
        port    = "served"
        check {
          type                     = "http"
          path                     = "/200?consul"
          interval                 = "1s"
          timeout                  = "1m"
          success_before_passing   = 2
          failures_before_critical = 3
          header {
            X-Colour = ["a", "b"]
          }
        }
      }
      service {
        name = "bare"
      }
    }
  }

  group "reader" {
    task "work" {
      driver = "raw_exec"
      config {
        command = "/bin/sleep"
        args    = ["1000"]
      }
      template {
        destination = "local/out"
        change_mode = "noop"
        wait {
          min = "10ms"
          max = "10ms"
        }
        data = <<-END
          {{ range nomadServices }}{{ .Name }}={{ .Tags }} {{ end }}
          {{ range nomadService "a.parity-main" }}{{ .Name }} {{ .Address }}:{{ .Port }} {{ .Datacenter }} {{ .JobID }} {{ .Tags | join "," }}{{ end }}
          {{ range nomadService 1 "key" "work-api" }}{{ .Port }}{{ end }} {{ len (nomadService "x.work-api") }} {{ nomadService "none" }}
          {{ range $tag, $all := nomadService "parity-main" | byTag }}{{ $tag }}:{{ len $all }} {{ end }}
          {{ range services }}{{ .Name }}={{ .Tags }} {{ end }}
          {{ range service "edge.site" "any" }}{{ .Node }} {{ .Address }}:{{ .Port }} {{ .Status }} {{ .Tags | toJSON }} {{ .ServiceMeta }} {{ .Weights }} {{ .ServiceTaggedAddresses.wan.Port }} {{ .Tags | contains "z" }}{{ end }}
          {{ len (service "site") }} {{ range service "page@dc1~_agent" }}{{ .Status }} {{ len .Checks }}{{ end }} {{ range service "bare" }}{{ .Address }}:{{ .Port }} {{ .NodeAddress }}{{ end }}
          {{ range $key, $all := service "site|any" | byMeta "version|int,none" }}{{ $key }}{{ end }} {{ range $port, $all := service "page" | byPort }}{{ $port }}{{ end }}
          {{ key "/app/name" }} {{ key "app//db/host" }} {{ range tree "app//db/" }}{{ .Key }} {{ end }}[{{ key "app/empty" }}] {{ keyOrDefault "app/empty" "d" }} {{ keyOrDefault "none" "d" }} {{ keyExists "app/empty" }} {{ keyExists "none@dc1" }}
          {{ range ls "app" }}{{ .Path }}:{{ .Key }}={{ .Value }} {{ end }}{{ len (ls "none") }} {{ len (safeLs "app/") }}
          {{ range tree "app" }}{{ .Key }} {{ end }}{{ safeTree "app" | explode | toJSON }}
          {{ range $folder, $pairs := tree "app" | byKey }}{{ $folder }}:{{ range $pairs }}{{ .Key }}={{ .Value }},{{ end }}{{ end }}
          {{ with node }}{{ .Node.Node }} {{ range .Services }}{{ .Service }}:{{ .Port }} {{ end }}{{ end }}
          {{ range nodes }}{{ .Node }} {{ .Address }} {{ .Datacenter }} {{ .TaggedAddresses.lan }}{{ end }} {{ datacenters }}
        END
      }
    }
  }
}
