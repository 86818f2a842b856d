job "shop" {
  update {
    max_parallel     = 2
    min_healthy_time = "0s"
    auto_revert      = true
    stagger          = "10s"
  }
  migrate {
    health_check = "task_states"
  }
  vault {
    role = "shop"
  }

  group "front" {
    count = 2
    update {
      canary            = 1
      auto_promote      = true
      auto_revert       = false
      progress_deadline = "0s"
    }
    disconnect {
      lost_after = "1h"
      replace    = false
      reconcile  = "keep_original"
    }
    consul {
      cluster = "default"
    }
    network {
      mode     = "cni/lan"
      hostname = "front-${NOMAD_ALLOC_INDEX}"
      dns {
        servers  = ["10.0.0.53"]
        searches = ["shop.test"]
        options  = ["ndots:2"]
      }
      cni {
        args = { Zone = "a" }
      }
      port "http" {
        to           = 80
        host_network = "public"
      }
    }
    volume "data" {
      type            = "csi"
      source          = "pages"
      access_mode     = "multi-node-multi-writer"
      attachment_mode = "file-system"
      mount_options {
        fs_type     = "ext4"
        mount_flags = ["noatime"]
      }
    }
    service {
      name                = "${JOB}-${TASKGROUP}"
      port                = "http"
      address_mode        = "alloc"
      tags                = ["live", "index-${NOMAD_ALLOC_INDEX}"]
      canary_tags         = ["canary"]
      enable_tag_override = true
      on_update           = "ignore_warnings"
      task                = "serve"
      kind                = "api-gateway"
      meta { Track = "live" }
      canary_meta { Track = "canary" }
      tagged_addresses { wan = "192.0.2.1" }
      weights { passing = 5 }
      check_restart {
        limit           = 3
        ignore_warnings = true
      }
      check {
        type                     = "http"
        protocol                 = "https"
        method                   = "POST"
        path                     = "/health?full=1"
        body                     = "{}"
        interval                 = "10s"
        timeout                  = "2s"
        address_mode             = "alloc"
        initial_status           = "warning"
        notes                    = "The front page."
        tls_server_name          = "shop.test"
        tls_skip_verify          = true
        success_before_passing   = 2
        failures_before_warning  = 1
        failures_before_critical = 4
        header {
          Accept = ["text/plain", "text/html"]
        }
        check_restart { grace = "0s" }
      }
      check {
        name      = "script"
        type      = "script"
        command   = "/bin/test"
        args      = ["-e", "${NOMAD_TASK_DIR}/ready"]
        interval  = "5s"
        timeout   = "1s"
        on_update = "require_healthy"
      }
    }

    task "serve" {
      driver = "exec"
      config { command = "/bin/true" }
      identity {
        env = true
      }
      identity {
        name          = "vault_default"
        aud           = ["vault.io"]
        file          = true
        filepath      = "local/vault.jwt"
        ttl           = "1h"
        change_mode   = "signal"
        change_signal = "SIGUSR1"
      }
      secret "db" {
        provider = "vault"
        path     = "secret/data/db"
        config { engine = "kv_v2" }
      }
      secret "old" {
        provider = "vault"
        path     = "kv/old"
      }
      volume_mount {
        volume      = "data"
        destination = "/srv"
      }
      service {
        port = "http"
        check {
          type         = "grpc"
          grpc_service = "shop.Cart"
          grpc_use_tls = true
          interval     = "3s"
          timeout      = "1s"
        }
      }
    }
  }

  group "back" {
    update { max_parallel = 0 }
    network {
      port "db" {
        static           = 5432
        ignore_collision = true
      }
    }
    service {
      provider = "nomad"
      port     = "db"
      address  = "db.shop.test"
      check {
        type     = "tcp"
        interval = "2s"
        timeout  = "1s"
      }
    }
    task "store" {
      driver = "exec"
      config { command = "/bin/true" }
      vault {
        env                    = false
        disable_file           = true
        change_mode            = "signal"
        allow_token_expiration = true
      }
    }
  }
}
